"""What all layers share: packed weights that PyTorch cannot see, and how it learns of that."""

import secrets
import weakref
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch._higher_order_ops import effects
from torch.compiler import is_dynamo_compiling

import plait

# A name from RECIPES, or the arguments of plait.quantize.
Quantize = str | Mapping[str, Any] | None

RECIPES: dict[str, dict[str, Any]] = {
    "bf16": {"dtype": torch.bfloat16},
    "fp16": {"dtype": torch.float16},
    "int8": {"kind": "int8", "group_size": 32, "activations": "int8"},
    "int4": {"kind": "int4", "group_size": 32, "activations": "int8"},
    "fp8": {"kind": "fp8"},
}
FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def recipe_of(quantize: Quantize) -> Mapping[str, Any]:
    if quantize is None:
        return {}
    if isinstance(quantize, str) and quantize in RECIPES:
        return RECIPES[quantize]
    keys = {"kind", "group_size", "activations"}
    if isinstance(quantize, Mapping) and {"kind"} <= quantize.keys() <= keys:
        return quantize
    raise plait.Error(
        f"quantize must be None, one of {', '.join(RECIPES)}, or a dict with kind and perhaps "
        f"group_size and activations, not {quantize!r}"
    )


def is_gated(activation: str | None) -> bool:
    return activation in ("swiglu", "geglu")


def pack(weight: Tensor, quantize: Quantize, activation: Any = None) -> plait.PackedWeight:
    plait.infer_shape("linear", (1, 1), (2, 1), activation=activation)  # refuses an unknown one
    recipe, gated = recipe_of(quantize), is_gated(activation)
    if "kind" in recipe:
        return plait.quantize(weight, gated=gated, **recipe)
    return plait.pack(weight.to(recipe.get("dtype", weight.dtype)), gated=gated)


def refuse_saving(*_: Any, **__: Any) -> NoReturn:
    raise plait.Error(
        "a model with Plait's layers cannot be saved or loaded, since its weights are packed and "
        "may be shards; keep the original model, and convert it after loading"
    )


def check_stays_on_cpu(convert: Callable[[Tensor], Tensor]) -> None:
    device = convert(torch.zeros(1, device="cpu")).device
    if device.type != "cpu":
        raise plait.Error(
            f"a model with Plait's layers runs on the CPU, and cannot move to {device}"
        )


def is_watched(x: Tensor) -> bool:
    """Whether autograd, a compiler, a tracer or a subclass must see what is done with x."""
    return (
        is_dynamo_compiling()
        or x.requires_grad
        or type(x) is not Tensor
        or _len_torch_dispatch_stack() > 0
        or _is_tracing()
    )


class Sealed(SimpleNamespace):
    """What never changes, so that copies of a model share it. It cannot be pickled."""

    def __deepcopy__(self, memo: object) -> "Sealed":
        return self

    def __reduce__(self) -> NoReturn:
        refuse_saving()


# A graph can hold only tensors, so it finds a layer's function by a key.
_functions: weakref.WeakValueDictionary[int, Callable[..., Tensor]] = weakref.WeakValueDictionary()


@torch.library.custom_op("plait::layer", mutates_args=())
def _layer(key: Tensor, inputs: list[Tensor], columns: int, dtype: torch.dtype | None) -> Tensor:
    if (function := _functions.get(int(key))) is None:
        raise plait.Error("this graph calls a layer of Plait's that is not in this process")
    return function(*inputs)


@_layer.register_fake
def _(key: Tensor, inputs: list[Tensor], columns: int, dtype: torch.dtype | None) -> Tensor:
    return inputs[0].new_empty((*inputs[0].shape[:-1], columns), dtype=dtype)


# An operator, so that it raises when a backward pass runs and not when one is compiled.
@torch.library.custom_op("plait::backward", mutates_args=())
def _refuse_backward(gradient: Tensor) -> Tensor:
    raise plait.Error(
        "Plait's layers are for inference, and have no backward pass; to train, use torch's layers "
        "with init_process_group('plait')"
    )


@_refuse_backward.register_fake
def _(gradient: Tensor) -> Tensor:
    return gradient.new_empty(())


def _remember_shapes(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.inputs = [(x.shape, x.dtype) for x in inputs[1]]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    never = _refuse_backward(gradient)
    gradients = [
        never.to(dtype).expand(shape) if dtype.is_floating_point else None
        for shape, dtype in ctx.inputs
    ]
    return None, gradients, None, None


_layer.register_autograd(_backward, setup_context=_remember_shapes)
# Every rank must keep its calls, and their order, whatever a compiler makes of its own shapes.
effects._register_effectful_op(torch.ops.plait.layer.default, effects._EffectType.ORDERED)


class PackedLayer(nn.Module):
    """A function from x [..., K], and perhaps other tensors, to [..., columns]."""

    def __init__(
        self,
        function: Callable[..., Tensor],
        columns: int,
        out_dtype: torch.dtype | None = None,
        **facts: Any,
    ) -> None:
        super().__init__()
        key = secrets.randbits(63)
        _functions[key] = function
        self.sealed = Sealed(
            function=function,
            key=torch.tensor(key, device="cpu"),
            result=(columns, out_dtype),
            **facts,
        )

    def forward(self, input: Tensor, *others: Tensor) -> Tensor:  # nn.Linear's name for x
        sealed = self.sealed
        if is_watched(input) or (others and any(map(is_watched, others))):
            return _layer(sealed.key, [input, *others], *sealed.result)  # type: ignore[no-any-return]
        return sealed.function(input, *others)  # type: ignore[no-any-return]

    _save_to_state_dict = _load_from_state_dict = refuse_saving

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "PackedLayer":
        # Another dtype needs no change: the result has x's, whatever the weight's is.
        check_stays_on_cpu(fn)
        return self
