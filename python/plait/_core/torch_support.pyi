from collections.abc import Sequence

from plait._core.groups import Group
from torch import Tensor

def rms_norm(x: Tensor, weight: Tensor, eps: float, /) -> Tensor: ...
def split_heads(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    query_heads: int,
    query_weight: Tensor | None = None,
    key_weight: Tensor | None = None,
    eps: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]: ...
def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float,
    queries_per_key: int,
    offset: int,
    visible: Tensor | None,
) -> Tensor: ...
def flat_collective(
    group: Group,
    operation: str,
    x: Tensor,
    out: Tensor,
    root: int = 0,
    op: str = "sum",
    rows: Sequence[int] = (),
    out_rows: Sequence[int] = (),
) -> None: ...
def list_collective(
    group: Group, operation: str, x: list[Tensor], out: list[Tensor], root: int = 0, op: str = "sum"
) -> None: ...

class Postbox:
    def __init__(self, group: Group, /) -> None: ...
    def post(self, ticket: int, is_send: bool, peer: int, tag: int, tensor: Tensor, /) -> None: ...
    def interrupt(self) -> None: ...
    def deliver(self, seconds: float, /) -> list[tuple[int, int]]: ...

class TcpTransport: ...

def own_address(interface: str | None) -> str: ...

class Listener:
    def __init__(self, address: str, /) -> None: ...
    @property
    def card(self) -> bytes: ...
    def connect(self, rank: int, cards: list[bytes | None], timeout: float, /) -> TcpTransport: ...
