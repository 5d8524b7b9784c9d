"""The fused layers beside PyTorch with Gloo, their own matmul, and Plait's separate calls.

plait run -n 2 -- python bench/layers/compare.py
"""

import argparse
import itertools
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import plait
import torch
import torch.distributed as dist
from chart import draw_gains
from forms import EXPERT_LAYERS, EXPERTS, LAYERS, Form, Forms, Problem

COLD_BYTES = 256 << 20


class Weights(NamedTuple):
    """Copies that take turns, so that each comes from DRAM."""

    plain: Iterator[torch.Tensor]
    packed: Iterator[plait.PackedWeight]


def make_weights(shape: tuple[int, ...], dtype: torch.dtype) -> Weights:
    weight = torch.randn(shape).to(dtype)
    copies = range(-(-COLD_BYTES // weight.nbytes))
    plain, packed = [weight.clone() for _ in copies], [plait.pack(weight) for _ in copies]
    return Weights(itertools.cycle(plain), itertools.cycle(packed))


def time_call(group: plait.Group, form: Form, weight: Any) -> float:
    group.barrier()
    start = time.perf_counter()
    form(weight)
    return time.perf_counter() - start


def check(problem: Problem, forms: Forms, weights: Weights, with_pytorch: bool) -> None:
    result = forms.fused(next(weights.packed)).clone()
    # These round each rank's product, whose entries reach about 5 sqrt(k), before they sum.
    tolerance = (2**-7 if problem.dtype == torch.bfloat16 else 2**-18) * 10 * problem.k**0.5
    others = [(forms.separate, weights.packed)] + [(forms.pytorch, weights.plain)] * with_pytorch
    for form, copies in others:
        torch.testing.assert_close(form(next(copies)), result, rtol=0, atol=tolerance)


def measure(
    group: plait.Group, forms: Forms, weights: Weights, seconds: float, with_pytorch: bool
) -> list[np.ndarray]:
    """Each form's times, on the slower rank. They take turns call by call."""

    def slowest(times: Any) -> np.ndarray:
        return group.all_reduce(np.array(times), op="max")

    once = slowest(time_call(group, forms.fused, next(weights.packed)))
    times: list[list[float]] = [[], [], [], []]
    for _ in range(3):
        for turn in range(int(np.clip(seconds / 9 / once, 2, 300))):
            for form in np.roll(range(3), turn):
                times[form].append(time_call(group, forms[form], next(weights.packed)))
        spent = 0.0
        while with_pytorch and spent < seconds / 3:
            times[3].append(time_call(group, forms.pytorch, next(weights.plain)))
            spent += float(slowest(times[3][-1]))
    return [slowest(each or [np.nan]) * 1e6 for each in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", nargs="+", default=list(LAYERS), choices=list(LAYERS))
    parser.add_argument("--dtypes", nargs="+", default=["bfloat16", "float32"])
    parser.add_argument("--shapes", nargs="+", default=["4096x2048", "576x768"], help="NxK")
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 16, 512])
    parser.add_argument("--seconds", type=float, default=0.3, help="for each library and case")
    parser.add_argument("--no-pytorch", dest="pytorch", action="store_false")
    parser.add_argument("--chart", help="a PNG file to draw the gains in")
    given = parser.parse_args()

    # Under the usual policy Gloo's threads stall for a time slice at a time.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    group = plait.init()
    dist.init_process_group("gloo")
    torch.set_num_threads(1)
    plait.set_num_threads(1)
    torch.manual_seed(group.rank)
    show = print if group.rank == 0 else lambda *words: None

    show("| layer | dtype | N×K | M | µs | spread | matmul | over it | separate | PyTorch | gain |")
    show("|---" * 11 + "|")
    gains = defaultdict(list)
    for name, shape, has_experts in itertools.product(given.dtypes, given.shapes, (False, True)):
        layers = [layer for layer in given.layers if (layer in EXPERT_LAYERS) == has_experts]
        if not layers:
            continue
        dtype, (n, k) = getattr(torch, name), map(int, shape.split("x"))
        weights = make_weights((EXPERTS,) * has_experts + (n, k), dtype)
        for layer, m in itertools.product(layers, given.rows):
            problem = Problem(group, m, n, k, dtype)
            forms = LAYERS[layer](problem)
            check(problem, forms, weights, given.pytorch)
            fused, matmul, separate, pytorch = measure(
                group, forms, weights, given.seconds, given.pytorch
            )
            low, median, high = np.percentile(fused, [25, 50, 75])
            gains[layer, name].append(np.median(pytorch) / median)
            show(
                f"| {layer} | {name} | {shape} | {m} | {median:.0f} | {(high - low) / median:.0%} "
                f"| {np.median(matmul):.0f} | {np.median((fused - 5) / matmul):.3f}× + 5 "
                f"| {np.median(separate / fused):.3f}× | {np.median(pytorch):.0f} "
                f"| {gains[layer, name][-1]:.2f}× |"
            )
        del weights
    if given.pytorch and group.rank == 0:
        means = {key: statistics.geometric_mean(values) for key, values in gains.items()}
        for (layer, name), mean in means.items():
            print(f"{layer}, {name}: {mean:.2f}× in the geometric mean")
        if given.chart:
            draw_gains(means, given.chart)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
