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


class Buffers:
    """An input and an output of one size, and their parts for each rank."""

    def __init__(self, size: int) -> None:
        self.x, self.out = torch.empty(size // 4), torch.empty(size // 4)
        self.parts = list(self.x.chunk(dist.get_world_size()))
        self.outs = list(self.out.chunk(dist.get_world_size()))
        self.is_root = dist.get_rank() == 0


def round_trip(b: Buffers, group: Any) -> None:
    if b.is_root:
        dist.send(b.x, 1, group)
        dist.recv(b.out, 1, group)
    else:
        dist.recv(b.out, 0, group)
        dist.send(b.x, 0, group)


CALLS: dict[str, Callable[[Buffers, Any], object]] = {
    "all_reduce": lambda b, g: dist.all_reduce(b.x, group=g),
    "all_reduce, async": lambda b, g: dist.all_reduce(b.x, group=g, async_op=True).wait(),
    "reduce_scatter_single": lambda b, g: dist.reduce_scatter_single(b.outs[0], b.x, group=g),
    "all_gather_single": lambda b, g: dist.all_gather_single(b.out, b.parts[0], g),
    "all_to_all_single": lambda b, g: dist.all_to_all_single(b.out, b.x, group=g),
    "broadcast": lambda b, g: dist.broadcast(b.x, 0, g),
    "all_gather": lambda b, g: dist.all_gather(b.outs, b.parts[0], g),
    "gather": lambda b, g: dist.gather(b.parts[0], b.outs if b.is_root else None, 0, g),
    "scatter": lambda b, g: dist.scatter(b.outs[0], b.parts if b.is_root else None, 0, g),
    "send and back": round_trip,
}


def compare(call: Callable[..., Any], size: int, groups: list[Any]) -> list[list[float]]:
    """For each group and round, the median in microseconds of the slower rank's times."""
    ranks = plait.init()
    source = torch.rand(size // 4)
    buffers = Buffers(size)
    x, out = buffers.x, buffers.out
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
                call(buffers, group)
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
