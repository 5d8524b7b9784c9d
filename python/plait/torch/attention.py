"""A rank's share of an attention block of transformers'."""

import sys
from types import MethodType
from typing import Any

import torch
from torch import Tensor

import plait
from plait._core.torch_support import attend, split_heads
from plait.torch.layers import Linear, RowParallelLinear, weight_and_bias
from plait.torch.packed import Quantize, Sealed, is_watched


class _Heads:
    """This rank's query heads, and the key heads that they need, which others may have too."""

    def __init__(self, total: int, per_key: int, width: int, group: plait.Group) -> None:
        begin, end = plait.shard_range(total, group.rank, group.size)
        # A cache with no heads would not know its length, so a spare rank repeats one in vain.
        self.is_spare = begin == end
        self.queries = range(total - 1, total) if self.is_spare else range(begin, end)
        self.keys = range(self.queries[0] // per_key, self.queries[-1] // per_key + 1)
        self.width = width

    def rows(self, heads: range, offset: int = 0) -> slice:
        return slice(offset + heads.start * self.width, offset + heads.stop * self.width)

    def output_layer(
        self, source: Any, group: plait.Group, quantize: Quantize
    ) -> RowParallelLinear:
        weight, bias = weight_and_bias(source)
        if self.is_spare:
            weight = torch.zeros_like(weight)
        own = self.rows(self.queries)
        span = own.start, own.stop
        return RowParallelLinear(weight, bias, group=group, span=span, quantize=quantize)


def merged(parts: list[tuple[Any, slice]], quantize: Quantize, activation: Any = None) -> Linear:
    """One layer from some rows of each of several."""
    weights, biases = [], []
    for source, rows in parts:
        weight, bias = weight_and_bias(source)
        weights.append(weight[rows])
        biases.append(weight.new_zeros(len(weights[-1])) if bias is None else bias[rows])
    has_bias = any(source.bias is not None for source, _ in parts)
    bias = torch.cat(biases) if has_bias else None
    return Linear(torch.cat(weights), bias, activation=activation, quantize=quantize)


def shard_gpt2_attention(block: Any, group: plait.Group, quantize: Quantize) -> None:
    heads = _Heads(block.num_heads, 1, block.head_dim, group)
    layers: dict[str, Any] = {"c_proj": heads.output_layer(block.c_proj, group, quantize)}
    for name in ("c_attn", "q_attn") if block.is_cross_attention else ("c_attn",):
        source = getattr(block, name)
        offsets = range(0, source.nf, block.embed_dim)
        layers[name] = merged([(source, heads.rows(heads.queries, at)) for at in offsets], quantize)
    for name, layer in layers.items():
        setattr(block, name, layer)
    block.num_heads = len(heads.queries)
    block.split_size = block.num_heads * block.head_dim


def shard_rotary_attention(block: Any, group: plait.Group, quantize: Quantize) -> None:
    per_key = block.num_key_value_groups
    heads = _Heads(block.q_proj.out_features // block.head_dim, per_key, block.head_dim, group)
    queries, keys = heads.rows(heads.queries), heads.rows(heads.keys)
    layers = (
        merged([(block.q_proj, queries), (block.k_proj, keys), (block.v_proj, keys)], quantize),
        heads.output_layer(block.o_proj, group, quantize),
    )
    del block.q_proj, block.k_proj, block.v_proj, block.o_proj
    block.qkv_proj, block.o_proj = layers

    key_of_head = [head // per_key - heads.keys.start for head in heads.queries]
    is_even = len({key_of_head.count(key) for key in key_of_head}) == 1
    block.num_key_value_groups = key_of_head.count(0) if is_even else 1
    block.sealed = Sealed(
        source=sys.modules[type(block).__module__],
        heads=len(heads.queries),
        key_heads=len(heads.keys),
        per_key=per_key,
        offset=heads.queries.start % per_key,
        key_of_head=None if is_even else key_of_head,
        has_norms=hasattr(block, "q_norm"),
    )
    block.forward = MethodType(_forward, block)


def _forward(
    self: Any,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Tensor | None = None,
    cache: Any = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    cache = kwargs.pop("past_key_values", cache)
    own = self.sealed
    x = self.qkv_proj(hidden_states)
    cos, sin = position_embeddings
    is_direct = not is_watched(x)
    if not is_direct:
        queries, keys, values = _split_heads_in_torch(self, x, cos, sin)
    elif own.has_norms:
        norms = self.q_norm.weight, self.k_norm.weight, self.q_norm.variance_epsilon
        queries, keys, values = split_heads(x, cos, sin, own.heads, *norms)
    else:
        queries, keys, values = split_heads(x, cos, sin, own.heads)
    if cache is not None:
        keys, values = cache.update(keys, values, self.layer_idx, kwargs=kwargs)

    if (
        is_direct
        and x.shape[1] == 1
        and self.config._attn_implementation == "sdpa"
        and (attention_mask is None or _is_plain(attention_mask))
    ):
        mixed = attend(queries, keys, values, self.scaling, own.per_key, own.offset, attention_mask)
        return self.o_proj(mixed), None
    mixed, weights = _attend_in_torch(self, queries, keys, values, attention_mask, kwargs)
    return self.o_proj(mixed.reshape(*x.shape[:2], -1).to(x.dtype)), weights


def _is_plain(mask: Tensor) -> bool:
    return mask.dtype == torch.bool and mask.shape[1] == 1


def _split_heads_in_torch(self: Any, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    own = self.sealed
    heads = x.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
    queries, keys, values = heads.split_with_sizes([own.heads, own.key_heads, own.key_heads], 1)
    if own.has_norms:
        queries, keys = self.q_norm(queries), self.k_norm(keys)
    return *own.source.apply_rotary_pos_emb(queries, keys, cos, sin), values


def _attend_in_torch(
    self: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: Any, kwargs: dict[str, Any]
) -> Any:
    own, name = self.sealed, self.config._attn_implementation
    if own.key_of_head is not None:
        keys, values = keys[:, own.key_of_head], values[:, own.key_of_head]
    if name == "sdpa":
        # Where the CPU has no 16-bit arithmetic, torch takes several times as long in those types.
        queries, keys, values = queries.float(), keys.float(), values.float()
        mask = mask.float() if mask is not None and mask.is_floating_point() else mask
    source = own.source
    function = source.ALL_ATTENTION_FUNCTIONS.get_interface(name, source.eager_attention_forward)
    window = getattr(self, "sliding_window", getattr(self.config, "sliding_window", None))
    return function(
        self, queries, keys, values, mask, scaling=self.scaling, sliding_window=window, **kwargs
    )
