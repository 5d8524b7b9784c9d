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

class Postbox:
    def __init__(self, group: Group, /) -> None: ...
    def post(self, ticket: int, is_send: bool, peer: int, tag: int, tensor: Tensor, /) -> None: ...
    def interrupt(self) -> None: ...
    def deliver(self, seconds: float, /) -> list[tuple[int, int]]: ...
