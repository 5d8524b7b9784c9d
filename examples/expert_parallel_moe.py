"""Each rank has its own tokens and its own experts. A token visits its two best experts.

plait run -n 2 -- python examples/expert_parallel_moe.py
"""

import numpy as np
import plait
from mlp_reference import make_tokens, make_weights, mlp, report

EXPERTS_PER_RANK = 4

group = plait.init()
experts = EXPERTS_PER_RANK * group.size
gate_up, down = make_weights(experts)
own = slice(*plait.shard_range(experts, group.rank, group.size))
own_gate_up, own_down = plait.pack(gate_up[own], gated=True), plait.pack(down[own])
router = plait.pack(make_tokens(experts, seed=2) / 16)

x = make_tokens(10 + group.rank, seed=3 + group.rank)
scores = np.exp(plait.linear(x, router))
choices = np.argsort(-scores, axis=1)[:, :2]
weights = np.take_along_axis(scores, choices, axis=1)
weights /= weights.sum(axis=1, keepdims=True)

rows, own_counts, positions = plait.sort_by_expert(x, choices, experts)
counts = group.all_gather(own_counts[None])
inner = group.dispatch_linear(rows, own_gate_up, counts, activation="swiglu")
y = plait.unsort(group.linear_combine(inner, own_down, counts), positions, weights)

by_expert = np.stack([mlp(x, gate_up[j], down[j]) for j in range(experts)], axis=1)
chosen = np.take_along_axis(by_expert, choices[..., None], axis=1)
report(group, y, (chosen * weights[..., None]).sum(axis=1))
