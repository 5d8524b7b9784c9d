"""torch.distributed's calls on Plait and on Gloo, in turns. Start it on two ranks."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import plait
import torch
import torch.distributed as dist

SIZES = {"64 B": 64, "8 KiB": 8 << 10, "256 KiB": 256 << 10, "4 MiB": 4 << 20, "64 MiB": 64 << 20}
ROUNDS = 5


def round_trip(whole: torch.Tensor, out: torch.Tensor, group: Any) -> None:
    if dist.get_rank() == 0:
        dist.send(whole, 1, group)
        dist.recv(out, 1, group)
    else:
        dist.recv(out, 0, group)
        dist.send(whole, 0, group)


# Each takes the input, an output as large, the first part of each, and the group.
CALLS: dict[str, Callable[..., Any]] = {
    "all_reduce": lambda x, out, part, out_part, group: dist.all_reduce(x, group=group),
    "all_reduce, async": lambda x, out, part, out_part, group: dist.all_reduce(
        x, group=group, async_op=True
    ).wait(),
    "reduce_scatter": lambda x, out, part, out_part, group: dist.reduce_scatter_single(
        out_part, x, group=group
    ),
    "all_gather": lambda x, out, part, out_part, group: dist.all_gather_single(out, part, group),
    "all_to_all": lambda x, out, part, out_part, group: dist.all_to_all_single(out, x, group=group),
    "broadcast": lambda x, out, part, out_part, group: dist.broadcast(x, 0, group),
    "send and back": lambda x, out, part, out_part, group: round_trip(x, out, group),
}


def compare(call: Callable[..., Any], size: int, groups: list[Any]) -> list[list[float]]:
    """For each group and round, the median in microseconds of the slower rank's times."""
    ranks = plait.init()
    source = torch.rand(size // 4)
    x, out = torch.empty_like(source), torch.empty_like(source)
    arguments = x, out, x[: len(x) // ranks.size], out[: len(x) // ranks.size]
    medians: list[list[float]] = [[] for _ in groups]
    for _ in range(ROUNDS):
        results = []
        for group, found in zip(groups, medians, strict=True):
            times = []
            out.zero_()
            for _ in range(max(3, min(200, (16 << 20) // size))):
                x.copy_(source)
                ranks.barrier()
                start = time.perf_counter()
                call(*arguments, group)
                times.append(time.perf_counter() - start)
            found.append(1e6 * ranks.all_reduce(torch.tensor(times), "max").median().item())
            results.append(torch.cat([x, out]))
        if not torch.equal(*results):
            raise SystemExit("the results differ")
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", default=list(CALLS))
    calls = parser.parse_args().calls
    # Otherwise Gloo's threads stall each other for 4 ms at a time.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    dist.init_process_group("plait")
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    lines = ["| µs: Plait / Gloo | " + " | ".join(SIZES) + " |", "|---" * (len(SIZES) + 1) + "|"]
    spreads = []
    for name in calls:
        cells = []
        for size in SIZES.values():
            rounds = compare(CALLS[name], size, groups)
            own, gloo = map(statistics.median, rounds)
            spreads += [(max(each) - min(each)) / statistics.median(each) for each in rounds]
            cells.append(f"{own:,.{own < 100:d}f} / {gloo:,.0f} = **{gloo / own:.1f}×**")
        lines.append(f"| {name} | " + " | ".join(cells) + " |")
    if dist.get_rank() == 0:
        print(*lines, sep="\n")
        print(f"The rounds of a typical cell span {statistics.median(spreads):.0%} of its median.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
