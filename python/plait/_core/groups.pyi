from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NoReturn, Protocol, TypeAlias, TypedDict, TypeVar

from plait._core import Array, DType
from plait._core.kernels import PackedWeight
from plait._core.schedules import Schedule
from typing_extensions import Unpack

_Result = TypeVar("_Result")
_Op: TypeAlias = Literal["sum", "prod", "min", "max", "avg", "and", "or", "xor"]
_Counts: TypeAlias = Sequence[int] | Sequence[Sequence[int]] | Array
_Weight: TypeAlias = PackedWeight | Array
_By: TypeAlias = Literal["rows", "columns"]

class _LinearOptions(TypedDict, total=False):
    activation: str | Sequence[str | None] | None
    x_scale: Array | float | None
    out_dtype: DType | None
    out: Array | None
    algorithm: str | None

class _Future(Protocol):
    def done(self) -> bool: ...
    def result(self) -> object: ...

class _Transport(Protocol):
    def start_send(self, peer: int, tag: int, data: memoryview, /) -> _Future: ...
    def start_recv(self, peer: int, tag: int, data: memoryview, /) -> _Future: ...
    def split(self, ranks: list[int], /) -> _Transport: ...
    def close(self, buffers: object, failed: bool, /) -> None: ...

class Plan:
    def run(self, x: Array, out: Array | None = None) -> Array: ...
    def __call__(self, x: Array, out: Array | None = None) -> Array: ...

class Group:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def hosts(self) -> list[int]: ...
    @property
    def proof_count(self) -> int: ...
    def split(self, color: int | None) -> Group | None: ...
    def empty(self, shape: int | Sequence[int], dtype: DType | None = None) -> Array: ...
    def explain(self) -> str: ...
    def refuse(self, message: str) -> NoReturn: ...
    def close(self) -> None: ...
    def barrier(self) -> None: ...
    def all_reduce(
        self,
        x: Array,
        op: _Op = "sum",
        out_dtype: DType | None = None,
        out: Array | None = None,
        algorithm: str | None = None,
    ) -> Array: ...
    def reduce(
        self,
        x: Array,
        root: int,
        op: _Op = "sum",
        out_dtype: DType | None = None,
        out: Array | None = None,
        algorithm: str | None = None,
    ) -> Array | None: ...
    def reduce_scatter(
        self,
        x: Array,
        op: _Op = "sum",
        counts: _Counts | None = None,
        out_dtype: DType | None = None,
        out: Array | None = None,
        algorithm: str | None = None,
    ) -> Array: ...
    def all_gather(
        self,
        x: Array,
        counts: _Counts | None = None,
        out: Array | None = None,
        algorithm: str | None = None,
    ) -> Array: ...
    def broadcast(
        self, x: Array, root: int, out: Array | None = None, algorithm: str | None = None
    ) -> Array: ...
    def scatter(
        self,
        x: Array,
        root: int,
        counts: _Counts | None = None,
        out: Array | None = None,
        algorithm: str | None = None,
    ) -> Array: ...
    def gather(
        self,
        x: Array,
        root: int,
        counts: _Counts | None = None,
        out: Array | None = None,
        algorithm: str | None = None,
    ) -> Array | None: ...
    def all_to_all(
        self,
        x: Array,
        send_counts: _Counts | None = None,
        recv_counts: _Counts | None = None,
        out: Array | None = None,
        algorithm: str | None = None,
    ) -> Array: ...
    def run(
        self,
        schedule: Schedule,
        x: Array,
        op: _Op = "sum",
        counts: _Counts | None = None,
        out_dtype: DType | None = None,
        out: Array | None = None,
    ) -> Array | None: ...
    def send(self, x: Array, dst: int) -> None: ...
    def recv(self, out: Array, src: int) -> Array: ...
    def batch_send_recv(self, ops: Iterable[tuple[str, Array, int]]) -> None: ...
    def linear_all_reduce(
        self,
        x: Array,
        w: _Weight,
        bias: Array | None = None,
        residual: Array | None = None,
        *,
        wire: DType | None = None,
        norm: tuple[Array, float] | None = None,
        **options: Unpack[_LinearOptions],
    ) -> Array: ...
    def linear_reduce_scatter(
        self,
        x: Array,
        w: _Weight,
        bias: Array | None = None,
        residual: Array | None = None,
        *,
        wire: DType | None = None,
        norm: tuple[Array, float] | None = None,
        **options: Unpack[_LinearOptions],
    ) -> Array: ...
    def all_gather_linear(
        self,
        x: Array,
        w: _Weight | Sequence[_Weight],
        keep_gathered: bool = False,
        bias: Array | None = None,
        residual: Array | None = None,
        **options: Unpack[_LinearOptions],
    ) -> Array: ...
    def all_gather_linear_reduce_scatter(
        self,
        x: Array,
        w: _Weight,
        grid: tuple[int, int],
        gather_inner: bool = True,
        bias: Array | None = None,
        residual: Array | None = None,
        *,
        wire: DType | None = None,
        **options: Unpack[_LinearOptions],
    ) -> Array: ...
    def dispatch_linear(
        self,
        x: Array,
        experts: _Weight,
        counts: _Counts,
        tp_size: int = 1,
        bias: Array | None = None,
        residual: Array | None = None,
        **options: Unpack[_LinearOptions],
    ) -> Array: ...
    def linear_combine(
        self,
        x: Array,
        experts: _Weight,
        counts: _Counts,
        tp_size: int = 1,
        bias: Array | None = None,
        residual: Array | None = None,
        *,
        wire: DType | None = None,
        **options: Unpack[_LinearOptions],
    ) -> Array: ...
    def plan(self, operation: str, x: Array, w: _Weight | None = None, **options: Any) -> Plan: ...
    def shard(self, weight: Array, by: _By, align: int = 1, gated: bool = False) -> Array: ...

def init(timeout: float | None = 300) -> Group: ...
def spawn(
    ranks: int, fn: Callable[[Group], _Result], timeout: float | None = 300
) -> list[_Result]: ...
def connect(
    rank: int,
    size: int,
    job: str,
    hosts: Iterable[str] | None = None,
    transport: _Transport | None = None,
    timeout: float | None = 300,
) -> Group: ...
def host_identity() -> str: ...
def support_table() -> str: ...
def shard_range(extent: int, rank: int, size: int, align: int = 1) -> tuple[int, int]: ...
def shard(
    weight: Array, by: _By, rank: int, size: int, align: int = 1, gated: bool = False
) -> Array: ...
def sort_by_expert(x: Array, choices: Array, experts: int) -> tuple[Array, Array, Array]: ...
def unsort(rows: Array, positions: Array, weights: Array | None = None) -> Array: ...
