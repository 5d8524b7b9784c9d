"""Puts Plait's layers into a model."""

import collections
import ctypes
import logging
import re
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

import plait
from plait.torch import guards
from plait.torch.blocks import DELICATE_HEADS, FAMILIES, Rule, rule_for
from plait.torch.groups import AnyGroup, as_group
from plait.torch.layers import ColumnParallelLinear, Linear, stores_transposed
from plait.torch.packed import FLOATS, Quantize, pack

_Model = TypeVar("_Model", bound=nn.Module)
_logger = logging.getLogger("plait")


def parallelize(model: _Model, group: AnyGroup = None, quantize: Quantize = None) -> _Model:
    """Packs the model's weights, keeps this rank's shard of them, and returns the model.

    Every rank passes the same model, and later the same inputs, and gets the full result. With one
    rank it may be any module. `model.left_alone` then gives the reason for each weight that stayed.
    """
    if not isinstance(model, nn.Module):
        raise plait.Error(f"parallelize: model must be an nn.Module, not {type(model).__name__}")
    if hasattr(model, "left_alone"):
        raise plait.Error("parallelize: this model has been converted already")
    pack(torch.zeros(1, 1), quantize)  # refuses a bad recipe while the model is whole
    ranks = as_group(group)
    if ranks.size > 1:
        guards.check_same_model(model, quantize, ranks)
        _check_can_shard(model, ranks.size)
    if _obstacle_to_packing(model) is None:
        return Linear(model, quantize=quantize)  # type: ignore[return-value]

    for block in [module for module in model.modules() if rule_for(module)]:
        rule = rule_for(block)
        if rule and _obstacle_to_rule(block, rule) is None:
            rule.convert(block, ranks, quantize)
    _pack_other_layers(model, ranks, quantize)
    _release_memory(model)
    _report(model, ranks)
    guards.refuse_early(model)
    if ranks.size > 1:
        guards.keep_in_step(model, ranks)
    return model.eval()


def _obstacle_in_weight(weight: Any) -> str | None:
    if not isinstance(weight, nn.Parameter) or type(weight.data) is not Tensor:
        return f"its weight is a {type(weight).__name__}"
    if not weight.is_cpu or weight.dtype not in FLOATS:
        return f"its weight is {weight.dtype} on {weight.device}"
    return None


def _obstacle_to_packing(module: Any) -> str | None:
    if type(module) is not nn.Linear and not stores_transposed(module):
        return f"{type(module).__name__} is not a plain linear layer"
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return "it has hooks"
    return _obstacle_in_weight(module.weight)


def _obstacle_to_rule(block: nn.Module, rule: Rule) -> str | None:
    if "forward" in vars(block):
        return "its forward has been replaced"
    for names, obstacle_in in (
        (rule.layers, _obstacle_to_packing),
        (rule.parameters, _obstacle_in_weight),
    ):
        for name in names:
            if obstacle := obstacle_in(getattr(block, name, None)):
                return f"{name}: {obstacle}"
    return None if rule.accepts(block) else "Plait lacks its activation"


def _check_can_shard(model: nn.Module, ranks: int) -> None:
    blocks = [(name, m, rule) for name, m in model.named_modules() if (rule := rule_for(m))]
    if _family_of(model) not in FAMILIES or not blocks:
        raise plait.Error(
            f"parallelize: Plait does not know how to shard a {type(model).__name__} over {ranks} "
            f"ranks. It shards transformers' {', '.join(FAMILIES)}, and packs any model on one rank"
        )
    for name, block, rule in blocks:
        if obstacle := _obstacle_to_rule(block, rule):
            raise plait.Error(f"parallelize: cannot shard {name}: {obstacle}")


def _pack_other_layers(model: Any, group: plait.Group, quantize: Quantize) -> None:
    head: Any = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    # A layer may stand in several places. Only names are kept, so each is freed as it is replaced.
    places = collections.defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        if _obstacle_to_packing(module) is None:
            places[id(module)].append(name)
    for names in places.values():
        source = model.get_submodule(names[0])
        layer: nn.Module
        if source is head:
            options = _head_options(model, quantize)
            layer = ColumnParallelLinear(
                source, group=group, gather_output=True, align=16, **options
            )
        else:
            layer = Linear(source, quantize=quantize)
        for name in names:
            model.set_submodule(name, layer)


def _head_options(model: nn.Module, quantize: Quantize) -> dict[str, Any]:
    """The head's errors go straight into the logits, where nothing averages them out."""
    if _family_of(model) in DELICATE_HEADS:
        return {"quantize": quantize and "fp16", "out_dtype": torch.float32}
    return {"quantize": "int8" if quantize == "int4" else quantize}


def _family_of(model: nn.Module) -> str | None:
    return getattr(getattr(model, "config", None), "model_type", None)


def _release_memory(model: nn.Module) -> None:
    # One tensor that still lies in a checkpoint's mapping would keep all of that in memory.
    for weight in model.parameters():
        if _obstacle_in_weight(weight) is None and not weight.untyped_storage().resizable():
            weight.data = weight.data.clone()
    # glibc keeps freed blocks of up to 32 MiB for itself.
    ctypes.CDLL(None).malloc_trim(0)


def _report(model: Any, group: plait.Group) -> None:
    model.left_alone = {
        name: _obstacle_to_packing(module)
        for name, module in model.named_modules()
        if any(weight.ndim > 1 for weight in module.parameters(recurse=False))
    }
    if model.left_alone and group.rank == 0:
        lines = dict.fromkeys(
            re.sub(r"\.\d+\b", ".*", name or "the model") + f" ({reason})"
            for name, reason in model.left_alone.items()
        )
        _logger.warning("plait: left as they were: %s", "; ".join(lines))
