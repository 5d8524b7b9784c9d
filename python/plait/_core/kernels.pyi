from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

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
