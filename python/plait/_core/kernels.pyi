from collections.abc import Sequence
from typing import Any, Final, Literal, TypeAlias

from plait._core import Array, DType

_Activation: TypeAlias = Literal["relu", "silu", "gelu", "gelu_tanh", "swiglu", "geglu"]

class Layout:
    def __init__(
        self, shape: Sequence[int], levels: Sequence[Sequence[tuple[int, int]]]
    ) -> None: ...
    @staticmethod
    def named(
        name: str,
        shape: Sequence[int],
        dtype: DType | None = None,
        stride: int | None = None,
        block: Sequence[int] | None = None,
    ) -> Layout: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def levels(self) -> list[list[tuple[int, int]]]: ...
    @property
    def size(self) -> int: ...
    def offset(self, index: Sequence[int]) -> int: ...

def reorder(x: Array, src: Layout, dst: Layout, out: Array | None = None) -> Array: ...

class PackedWeight:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def kind(self) -> str: ...
    @property
    def group_size(self) -> int | None: ...
    @property
    def activations(self) -> str | None: ...
    @property
    def gated(self) -> bool: ...
    @property
    def nbytes(self) -> int: ...
    def dequantize(self) -> Any: ...

def pack(
    weight: Array,
    gated: bool = False,
    layout: Layout | None = None,
    scale: Array | float | None = None,
    offset: Array | float | None = None,
    group_size: int | None = None,
    bits: int = 8,
    activations: str | None = None,
) -> PackedWeight: ...
def quantize(
    weight: Array,
    kind: str,
    group_size: int | None = None,
    activations: str | None = None,
    gated: bool = False,
) -> PackedWeight: ...
def linear(
    x: Array,
    w: PackedWeight | Array,
    bias: Array | None = None,
    activation: _Activation | None = None,
    residual: Array | None = None,
    x_scale: Array | float | None = None,
    out_dtype: DType | None = None,
    out: Array | None = None,
) -> Array: ...
def grouped_linear(
    x: Array,
    experts: PackedWeight | Array,
    counts: Sequence[int] | Array | None = None,
    ends: Sequence[int] | Array | None = None,
    bias: Array | None = None,
    activation: _Activation | None = None,
    residual: Array | None = None,
    x_scale: Array | float | None = None,
    out_dtype: DType | None = None,
    out: Array | None = None,
) -> Array: ...
def matmul(
    a: Array, b: Array, out_dtype: DType | None = None, out: Array | None = None
) -> Array: ...
def grouped_matmul(
    list_a: Sequence[Array],
    list_b: Sequence[Array],
    out_dtype: DType | None = None,
    out: Sequence[Array] | None = None,
) -> list[Array]: ...
def addr(
    x: Array, u: Array, v: Array, beta: float = 1, alpha: float = 1, out: Array | None = None
) -> Array: ...
def infer_shape(
    op: str,
    *shapes: Sequence[int] | PackedWeight | Array,
    activation: _Activation | None = None,
    rank: int = 0,
    size: int = 1,
    counts: Sequence[int] | Array | None = None,
    send_counts: Sequence[int] | Array | None = None,
    recv_counts: Sequence[int] | Array | None = None,
    grid: tuple[int, int] | None = None,
    gather_inner: bool = True,
    tp_size: int = 1,
) -> tuple[int, ...]: ...

class KernelDescription:
    name: Final[str]
    kind: Final[str]
    device: Final[str]
    instruction_set: Final[str]
    dtypes: Final[list[str]]
    weights: Final[str]
    layouts: Final[list[str]]
    tiles: Final[list[tuple[int, int]]]

class PreparedKernel:
    @property
    def workspace_size(self) -> int: ...
    def run(self) -> Array: ...

class Kernel:
    @property
    def description(self) -> KernelDescription: ...
    def can_run(self, *args: Any, **kwargs: Any) -> bool: ...
    def workspace_size(self, *args: Any, **kwargs: Any) -> int: ...
    def prepare(self, *args: Any, **kwargs: Any) -> PreparedKernel: ...
    def run(self, *args: Any, **kwargs: Any) -> Array: ...

def kernels(
    *,
    kind: str | None = None,
    dtype: DType | None = None,
    layout: str | None = None,
    device: str | None = None,
) -> list[Kernel]: ...
def instruction_set() -> str: ...
def _instruction_sets() -> list[str]: ...
def _use_instruction_set(name: str, /) -> None: ...
def _measure_limits(threads: int, /) -> dict[str, float]: ...
