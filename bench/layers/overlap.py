"""How much of a transfer the fused layers hide, on a link that takes as long as the matmul.

bench/layers/two-hosts "$PWD/.venv/bin/python" bench/layers/overlap.py
"""

import argparse
import subprocess

import numpy as np
import plait
import torch
from compare import time_call
from forms import EXPERT_LAYERS, EXPERTS, LAYERS, Form, Problem


def limit_rate(bits_per_second: float) -> None:
    rule = f"root tbf rate {bits_per_second:.0f}bit burst 128kb latency 100ms"
    subprocess.run(["tc", "qdisc", "replace", "dev", "wire", *rule.split()], check=True)


def medians(group: plait.Group, forms: list[Form], w: plait.PackedWeight, calls: int) -> np.ndarray:
    times = np.array([[time_call(group, form, w) for form in forms] for _ in range(calls)])
    return np.median(group.all_reduce(times, op="max"), axis=0) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", nargs="+", default=list(LAYERS), choices=list(LAYERS))
    parser.add_argument("--shape", default="1024x2048x4096", help="MxNxK")
    given = parser.parse_args()
    m, n, k = map(int, given.shape.split("x"))
    group = plait.init()
    torch.set_num_threads(1)
    plait.set_num_threads(1)
    show = print if group.rank == 0 else lambda *words: None
    show("| layer | link, Mbit/s | matmul, ms | transfer, ms | fused, ms | hidden |")
    show("|---" * 6 + "|")
    for layer in given.layers:
        # In float32 the separate calls move the same bytes as the fused one.
        fused, matmul, separate, _ = LAYERS[layer](Problem(group, m, n, k, torch.float32))
        w = plait.pack(torch.randn((EXPERTS,) * (layer in EXPERT_LAYERS) + (n, k)))
        rate = 400e6
        torch.testing.assert_close(fused(w).clone(), separate(w), rtol=0, atol=1e-3)
        # The first two turns find the rate.
        for calls in (1, 5, 5):
            limit_rate(rate)
            compute, both, together = medians(group, [matmul, separate, fused], w, calls)
            transfer = both - compute
            row = f"{rate / 1e6:.0f} | {compute:.0f} | {transfer:.0f} | {together:.0f}"
            rate *= transfer / compute
        show(f"| {layer} | {row} | {(both - together) / transfer:.0%} |")


if __name__ == "__main__":
    main()
