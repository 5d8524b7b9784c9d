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
        self.per_key, self.width = per_key, width

    def describe_in(self, block: Any) -> None:
        key_of_head = [head // self.per_key - self.keys.start for head in self.queries]
        # transformers can repeat keys only evenly. Otherwise each query gets a copy of its own.
        is_even = len({key_of_head.count(key) for key in key_of_head}) == 1
        block.num_key_value_groups = key_of_head.count(0) if is_even else 1
        block.sealed = Sealed(
            source=sys.modules[type(block).__module__],
            heads=len(self.queries),
            key_heads=len(self.keys),
            per_key=self.per_key,
            offset=self.queries.start % self.per_key,
            key_of_head=None if is_even else key_of_head,
            has_norms=hasattr(block, "q_norm"),
        )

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
    heads.describe_in(block)
    if not (block.config.add_cross_attention or block.reorder_and_upcast_attn):
        block.forward = MethodType(_gpt2_forward, block)


def shard_rotary_attention(block: Any, group: plait.Group, quantize: Quantize) -> None:
    total = block.q_proj.out_features // block.head_dim
    heads = _Heads(total, block.num_key_value_groups, block.head_dim, group)
    queries, keys = heads.rows(heads.queries), heads.rows(heads.keys)
    layers = (
        merged([(block.q_proj, queries), (block.k_proj, keys), (block.v_proj, keys)], quantize),
        heads.output_layer(block.o_proj, group, quantize),
    )
    del block.q_proj, block.k_proj, block.v_proj, block.o_proj
    block.qkv_proj, block.o_proj = layers
    heads.describe_in(block)
    block.forward = MethodType(_rotary_forward, block)


def _gpt2_forward(
    self: Any, hidden_states: Tensor, cache: Any = None, attention_mask: Any = None, **kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    heads = _split_in_torch(self, self.c_attn(hidden_states))
    mixed, weights = _attend(self, *heads, attention_mask, cache, kwargs)
    return self.c_proj(mixed), weights


def _rotary_forward(
    self: Any,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Any = None,
    cache: Any = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    own, x = self.sealed, self.qkv_proj(hidden_states)
    cos, sin = position_embeddings
    if is_watched(x):
        queries, keys, values = _split_in_torch(self, x)
        if own.has_norms:
            queries, keys = self.q_norm(queries), self.k_norm(keys)
        queries, keys = own.source.apply_rotary_pos_emb(queries, keys, cos, sin)
    elif own.has_norms:
        norms = self.q_norm.weight, self.k_norm.weight, self.q_norm.variance_epsilon
        queries, keys, values = split_heads(x, cos, sin, own.heads, *norms)
    else:
        queries, keys, values = split_heads(x, cos, sin, own.heads)
    mixed, weights = _attend(self, queries, keys, values, attention_mask, cache, kwargs)
    return self.o_proj(mixed), weights


def _split_in_torch(self: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    own, heads = self.sealed, x.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
    queries, keys, values = heads.split_with_sizes([own.heads, own.key_heads, own.key_heads], 1)
    return queries, keys, values


def _attend(
    self: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: Any, cache: Any, kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    """Gives [B, T, heads * D], and the attention's weights if its implementation has them."""
    if (cache := kwargs.pop("past_key_values", cache)) is not None:
        keys, values = cache.update(keys, values, self.layer_idx, kwargs=kwargs)
    own, name, dtype = self.sealed, self.config._attn_implementation, queries.dtype
    if name == "sdpa":
        is_plain = mask is None or (mask.dtype == torch.bool and mask.shape[1] == 1)
        if is_plain and not is_watched(queries) and queries.shape[2] == 1:
            return attend(queries, keys, values, self.scaling, own.per_key, own.offset, mask), None
        # Where the CPU has no 16-bit arithmetic, torch takes several times as long in those types.
        queries, keys, values = queries.float(), keys.float(), values.float()
        mask = mask.float() if mask is not None and mask.is_floating_point() else mask
    if own.key_of_head is not None:
        keys, values = keys[:, own.key_of_head], values[:, own.key_of_head]
    source = own.source
    function = source.ALL_ATTENTION_FUNCTIONS.get_interface(name, source.eager_attention_forward)
    window = getattr(self, "sliding_window", getattr(self.config, "sliding_window", None))
    mixed, weights = function(
        self, queries, keys, values, mask, scaling=self.scaling, sliding_window=window, **kwargs
    )
    return mixed.flatten(2).to(dtype), weights
