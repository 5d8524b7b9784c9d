"""The `weight` of a packed layer, for code that reads it in place of calling the layer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

import plait


class ReadOnly(Tensor):
    """Knows its shape and dtype at no cost, and fetches its values for each operation on them."""

    fetch: Callable[[], Tensor]

    @staticmethod
    def __new__(
        cls: Any, shape: Any, dtype: torch.dtype, fetch: Callable[[], Tensor]
    ) -> "ReadOnly":
        tensor: ReadOnly = Tensor._make_wrapper_subclass(
            cls, shape, dtype=dtype, device=torch.device("cpu")
        )
        tensor.fetch = fetch
        return tensor

    # Having one makes torch's fused transformer layers call their linear layers instead.
    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any, kwargs: Any) -> Any:  # type: ignore[override]
        if func._schema.is_mutable and isinstance(kwargs.get("out", args[0]), cls):
            raise plait.Error("a packed weight cannot be changed")
        args, kwargs = tree_map_only(cls, lambda each: each.fetch(), (args, kwargs))
        result = func(*args, **kwargs)
        if not func.is_view:
            return result
        return tree_map_only(Tensor, lambda x: cls(x.shape, x.dtype, x.contiguous), result)


def unpacked(packed: plait.PackedWeight, dtype: torch.dtype, is_transposed: bool) -> Tensor:
    def fetch() -> Tensor:
        values = torch.from_numpy(packed.dequantize()).to(dtype)
        return values.T.contiguous() if is_transposed else values

    return ReadOnly(packed.shape[::-1] if is_transposed else packed.shape, dtype, fetch)
