"""How much of a transfer the fused layers hide, on a link that takes as long as the matmul.

bench/layers/two-hosts "$PWD/.venv/bin/python" bench/layers/overlap.py [LAYER...]
"""

import subprocess
import sys

import numpy as np
import plait
import torch
from compare import time_call
from forms import EXPERT_LAYERS, EXPERTS, LAYERS, Form, Problem

M, N, K = 1024, 2048, 2048


def limit_rate(bits_per_second: float) -> None:
    rule = f"root tbf rate {bits_per_second:.0f}bit burst 128kb latency 100ms"
    subprocess.run(["tc", "qdisc", "replace", "dev", "wire", *rule.split()], check=True)


def medians(group: plait.Group, forms: list[Form], w: plait.PackedWeight, calls: int) -> np.ndarray:
    times = np.array([[time_call(group, form, w) for form in forms] for _ in range(calls)])
    return np.median(group.all_reduce(times, op="max"), axis=0) * 1e3


def main() -> None:
    group = plait.init()
    torch.set_num_threads(1)
    plait.set_num_threads(1)
    show = print if group.rank == 0 else lambda *words: None
    show("| layer | link, Mbit/s | matmul, ms | transfer, ms | fused, ms | hidden |")
    show("|---" * 6 + "|")
    for layer in sys.argv[1:] or LAYERS:
        # In float32 the separate calls move the same bytes as the fused one.
        fused, matmul, separate, _ = LAYERS[layer](Problem(group, M, N, K, torch.float32))
        w = plait.pack(torch.randn((EXPERTS,) * (layer in EXPERT_LAYERS) + (N, K)))
        rate = 400e6
        limit_rate(rate)
        torch.testing.assert_close(fused(w).clone(), separate(w), rtol=0, atol=1e-3)
        compute, both = medians(group, [matmul, separate], w, 3)
        rate *= (both - compute) / compute
        limit_rate(rate)
        compute, both, together = medians(group, [matmul, separate, fused], w, 5)
        hidden = (both - together) / (both - compute)
        show(f"| {layer} | {rate / 1e6:.0f} | {compute:.0f} | {both - compute:.0f} | {together:.0f} | {hidden:.0%} |")
        print(group.explain())


if __name__ == "__main__":
    main()
