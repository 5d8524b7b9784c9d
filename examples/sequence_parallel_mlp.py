"""Between layers a rank holds only its own tokens. Inside the MLP it holds a slice of all.

plait run -n 2 -- python examples/sequence_parallel_mlp.py
"""

import plait
from mlp_reference import make_tokens, make_weights, mlp, report

group = plait.init()
gate_up, down = make_weights()
own_gate_up = plait.pack(group.shard(gate_up, "rows", gated=True), gated=True)
own_down = plait.pack(group.shard(down, "columns"))

x = group.shard(make_tokens(35), "rows")
inner = group.all_gather_linear(x, own_gate_up, activation="swiglu")
y = group.linear_reduce_scatter(inner, own_down, residual=x)

report(group, y, x + mlp(x, gate_up, down))
