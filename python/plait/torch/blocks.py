"""The blocks of transformers' models that Plait knows, and what it makes of each."""

from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

from torch import Tensor, nn

import plait
from plait._core.torch_support import rms_norm
from plait.torch.attention import merged, shard_gpt2_attention, shard_rotary_attention
from plait.torch.layers import ColumnParallelLinear, RowParallelLinear, unit_of
from plait.torch.moe import Experts
from plait.torch.packed import Quantize, is_watched

# By the class of the model's own activation.
_GATES = {"SiLU": "swiglu", "SiLUActivation": "swiglu", "GELUActivation": "geglu"}
_ACTIVATIONS = {"NewGELUActivation": "gelu_tanh", "GELUActivation": "gelu", "ReLU": "relu"}


def _shard_gated_mlp(block: Any, group: plait.Group, quantize: Quantize) -> None:
    down = RowParallelLinear(
        block.down_proj, group=group, align=_align(quantize), quantize=quantize
    )
    own, gate = slice(*down.span), _GATES.get(type(block.act_fn).__name__)
    block.gate_up_proj = merged([(block.gate_proj, own), (block.up_proj, own)], quantize, gate)
    del block.gate_proj, block.up_proj, block.down_proj
    block.down_proj = down
    block.forward = MethodType(_fused_mlp if gate else _mlp_with_own_gate, block)


def _fused_mlp(self: Any, x: Tensor) -> Any:
    return self.down_proj(self.gate_up_proj(x))


def _mlp_with_own_gate(self: Any, x: Tensor) -> Any:
    gate, up = self.gate_up_proj(x).tensor_split(2, -1)
    return self.down_proj(self.act_fn(gate) * up)


def _shard_gpt2_mlp(block: Any, group: plait.Group, quantize: Quantize) -> None:
    activation = _ACTIVATIONS.get(type(block.act).__name__)
    shared: dict[str, Any] = {"group": group, "align": _align(quantize), "quantize": quantize}
    block.c_fc, block.c_proj = (
        ColumnParallelLinear(block.c_fc, activation=activation, **shared),
        RowParallelLinear(block.c_proj, **shared),
    )
    if activation:
        block.act = nn.Identity()


def _shard_experts(block: Any, group: plait.Group, quantize: Quantize) -> None:
    gate = _GATES[type(block.act_fn).__name__]
    block.packed = Experts(block.gate_up_proj, block.down_proj, gate, group, quantize)
    del block.gate_up_proj, block.down_proj
    block.forward = MethodType(_experts, block)


def _experts(self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Any:
    return self.packed(hidden_states, top_k_index, top_k_weights)


def _fuse_norm(block: Any, group: plait.Group, quantize: Quantize) -> None:
    block.forward = MethodType(_norm, block)


def _norm(self: Any, hidden_states: Tensor) -> Any:
    if is_watched(hidden_states):
        return type(self).forward(self, hidden_states)
    return rms_norm(hidden_states, self.weight, self.variance_epsilon)


def _align(quantize: Quantize) -> int:
    return max(unit_of(quantize), 16)  # a packed panel's width


class Rule(NamedTuple):
    # Changes the block in place.
    convert: Callable[[Any, plait.Group, Quantize], None]
    # What it consumes, which must be plain linear layers and parameters.
    layers: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    accepts: Callable[[Any], bool] = lambda block: True


_ROTARY = {
    "Attention": Rule(shard_rotary_attention, ("q_proj", "k_proj", "v_proj", "o_proj")),
    "MLP": Rule(_shard_gated_mlp, ("gate_proj", "up_proj", "down_proj")),
    "RMSNorm": Rule(_fuse_norm, parameters=("weight",)),
    "Experts": Rule(
        _shard_experts,
        parameters=("gate_up_proj", "down_proj"),
        accepts=lambda block: type(block.act_fn).__name__ in _GATES,
    ),
}
_GPT2 = {
    "Attention": Rule(shard_gpt2_attention, ("c_attn", "c_proj")),
    "MLP": Rule(_shard_gpt2_mlp, ("c_fc", "c_proj")),
}

# By model_type: how its classes' names begin, and the rule for each ending.
FAMILIES = {
    "llama": ("Llama", _ROTARY),
    "mistral": ("Mistral", _ROTARY),
    "mixtral": ("Mixtral", _ROTARY),
    "qwen2": ("Qwen2", _ROTARY),
    "qwen3": ("Qwen3", _ROTARY),
    "qwen3_moe": ("Qwen3Moe", _ROTARY),
    "gpt2": ("GPT2", _GPT2),
}
# GPT-2's logits lie near -100, where bf16 has steps of 0.5, and a few huge inputs of its head
# multiply any error in the weights.
DELICATE_HEADS = {"gpt2"}
_RULES = {
    (f"transformers.models.{family}.modeling_{family}", prefix + ending): rule
    for family, (prefix, rules) in FAMILIES.items()
    for ending, rule in rules.items()
}


def rule_for(module: nn.Module) -> Rule | None:
    return _RULES.get((type(module).__module__, type(module).__name__))
