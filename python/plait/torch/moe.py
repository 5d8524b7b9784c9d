"""Mixtures of experts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import plait
from plait.torch.groups import AnyGroup, as_group, before_collective
from plait.torch.layers import unit_of, weight_and_bias
from plait.torch.packed import PackedLayer, Quantize, is_gated, pack

# From tokens [T, H], their choices [T, k] and the weights of those, to [T, H].
Mixture = Callable[[Tensor, Tensor, Tensor], Tensor]


def _check_shapes(up: Tensor, down: Tensor, activation: str) -> None:
    if not isinstance(up, Tensor) or not isinstance(down, Tensor):
        raise plait.Error("the experts' weights must be tensors")
    factor = 2 if is_gated(activation) else 1
    if down.ndim != 3 or up.shape != (len(down), factor * down.shape[2], down.shape[1]):
        raise plait.Error(
            f"with {activation}, the experts must be [E, {'2I' if factor == 2 else 'I'}, H] and "
            f"[E, H, I], not {list(up.shape)} and {list(down.shape)}"
        )


def _sliced_experts(
    up: Tensor, down: Tensor, activation: Any, group: plait.Group, quantize: Quantize
) -> tuple[Mixture, list[plait.PackedWeight]]:
    """Every rank has all tokens and a slice of each expert, so the load is even for any routing."""
    experts, unit = len(up), unit_of(quantize)
    first = pack(group.shard(up, "rows", unit, is_gated(activation)), quantize, activation)
    second = pack(group.shard(down, "columns", unit), quantize)

    def local(x: Tensor, choices: Tensor, weights: Tensor) -> Any:
        rows, counts, positions = plait.sort_by_expert(x, choices, experts)
        rows = plait.grouped_linear(rows, first, counts, activation=activation)
        rows = plait.grouped_linear(rows, second, counts, out_dtype=torch.float32)
        return plait.unsort(rows, positions, weights)

    def mixture(x: Tensor, choices: Tensor, weights: Tensor) -> Any:
        total = before_collective(group, local, x, choices, weights)
        if group.size > 1:
            group.all_reduce(total, out=total)
        return total.to(x.dtype)

    return mixture, [first, second]


def _whole_experts(
    up: Tensor, down: Tensor, activation: Any, group: plait.Group, quantize: Quantize
) -> tuple[Mixture, list[plait.PackedWeight]]:
    """Every rank has its own tokens and some whole experts, and rows travel to theirs and back."""
    each = -(-len(up) // group.size)

    def own(weight: Tensor) -> Tensor:
        # The last ranks are filled up with experts that nothing chooses.
        part = weight[group.rank * each : (group.rank + 1) * each]
        return torch.cat([part, part.new_zeros(each - len(part), *part.shape[1:])])

    first, second = pack(own(up), quantize, activation), pack(own(down), quantize)

    def mixture(x: Tensor, choices: Tensor, weights: Tensor) -> Any:
        rows, counts, positions = before_collective(
            group, plait.sort_by_expert, x, choices, each * group.size
        )
        counts = group.all_gather(counts[None])
        rows = group.dispatch_linear(rows, first, counts, activation=activation)
        rows = group.linear_combine(rows, second, counts, out_dtype=torch.float32)
        return plait.unsort(rows, positions, weights).to(x.dtype)

    return mixture, [first, second]


class _PackedExperts(PackedLayer):
    def extra_repr(self) -> str:
        return ", ".join(map(str, self.sealed.experts))


class Experts(_PackedExperts):
    """`layer(x, choices, weights)`, for a model that does its own routing."""

    def __init__(
        self, up: Tensor, down: Tensor, activation: str, group: plait.Group, quantize: Quantize
    ) -> None:
        mixture, experts = _sliced_experts(up.detach(), down.detach(), activation, group, quantize)
        super().__init__(mixture, down.shape[1], experts=experts)


class MoE(_PackedExperts):
    """Sends each token to its `top_k` experts, and sums their results by the router's softmax.

    `router` is an nn.Linear or [E, H]. `up` is [E, I, H], or [E, 2I, H] with the gate's rows first,
    and `down` is [E, H, I]. `normalize` makes the chosen weights add up to 1. Every rank passes the
    same tokens, unless `own_tokens` is set.
    """

    def __init__(
        self,
        router: nn.Module | Tensor,
        up: Tensor,
        down: Tensor,
        top_k: int,
        *,
        activation: str = "swiglu",
        normalize: bool = True,
        group: AnyGroup = None,
        own_tokens: bool = False,
        quantize: Quantize = None,
    ) -> None:
        _check_shapes(up, down, activation)
        weight, bias = weight_and_bias(router)
        if weight.shape != down.shape[:2]:
            raise plait.Error(
                f"the router must be {list(down.shape[:2])}, not {list(weight.shape)}"
            )
        if not isinstance(top_k, int) or not 1 <= top_k <= len(up):
            raise plait.Error(f"top_k must be from 1 to the {len(up)} experts, not {top_k!r}")
        ranks = as_group(group)
        divide = _whole_experts if own_tokens and ranks.size > 1 else _sliced_experts
        mixture, experts = divide(up.detach(), down.detach(), activation, ranks, quantize)
        scorer, bias = plait.pack(weight), None if bias is None else bias.clone()

        def scores(x: Tensor) -> Any:
            return plait.linear(x, scorer, bias, out_dtype=torch.float32)

        def function(x: Tensor) -> Tensor:
            logits = before_collective(ranks, scores, x)
            weights, choices = logits.view(-1, logits.shape[-1]).softmax(-1).topk(top_k)
            if normalize:
                weights /= weights.sum(-1, keepdim=True)
            return mixture(x.reshape(-1, x.shape[-1]), choices, weights).view(x.shape)

        super().__init__(function, down.shape[1], experts=experts)
