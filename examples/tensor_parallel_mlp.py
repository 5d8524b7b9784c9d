"""Every rank has all the tokens, and a slice of the MLP's inner dimension.

plait run -n 2 -- python examples/tensor_parallel_mlp.py
"""

import plait
from mlp_reference import make_tokens, make_weights, mlp, report

group = plait.init()
gate_up, down = make_weights()
own_gate_up = plait.pack(group.shard(gate_up, "rows", gated=True), gated=True)
own_down = plait.pack(group.shard(down, "columns"))

x = make_tokens(33)
inner = plait.linear(x, own_gate_up, activation="swiglu")
y = group.linear_all_reduce(inner, own_down, residual=x)

report(group, y, x + mlp(x, gate_up, down))
