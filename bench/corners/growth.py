"""Runs the survey's large cases at ten times their size, and lists those that grow most."""

import argparse
import ctypes
import json
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import commands
import one_rank
import plait
import torch
import two_ranks
from cases import Case, Draw

# Ten times the rows, or ten times the weights.
GROWTHS = [{"rows_by": 10}, {"sides_by": 10**0.5}]


class Row(NamedTuple):
    interface: str
    name: str
    seconds: float
    usual_seconds: float
    # What a first call takes at its peak, and how much of that is its result.
    peak_bytes: int
    result_bytes: int


def memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def bytes_of(result: Any) -> int:
    return sum(map(bytes_of, result)) if isinstance(result, list) else getattr(result, "nbytes", 0)


def first_call(case: Case) -> tuple[int, int]:
    torch.set_grad_enabled(False)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak anew
    before = memory("VmRSS")
    result = case.own()
    return memory("VmHWM") - before, bytes_of(result)


def seconds_of(case: Case, group: plait.Group) -> float:
    times = []
    for _ in range(4):
        group.barrier()
        start = time.perf_counter()
        case.own()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(
    cases: Callable[[Draw], Iterator[Case]], interface: str, seed: int, group: plait.Group
) -> Iterator[Row]:
    usual = [seconds_of(case, group) for case in cases(Draw(seed, "large", interface))]
    for growth in GROWTHS:
        for case, before in zip(
            cases(Draw(seed, "large", interface, **growth)), usual, strict=True
        ):
            # A new thread has no workspaces yet.
            with ThreadPoolExecutor() as thread:
                peak, result = thread.submit(first_call, case).result()
            yield Row(interface, case.name, seconds_of(case, group), before, peak, result)


def show(title: str, rows: list[Row]) -> None:
    print(f"\n| {title} | case | ms | times as long | peak MiB | result MiB |\n" + "|---" * 6 + "|")
    for row in rows:
        times = f"{row.seconds * 1e3:.1f} | {row.seconds / row.usual_seconds:.1f}"
        sizes = f"{row.peak_bytes / 2**20:.0f} | {row.result_bytes / 2**20:.0f}"
        print(f"| {row.interface} | {row.name} | {times} | {sizes} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=int(time.time()), help="of the shapes")
    parser.add_argument("--worst", type=int, default=15, help="how many to list")
    given = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    plait.set_num_threads(1)
    # NumPy arrays take the same way as torch tensors once they are in C++.
    if "RANK" in os.environ:
        with two_ranks.joined() as (group, backend):
            cases = partial(two_ranks.cases, group=group, backend=backend)
            rows = [
                row
                for interface in two_ranks.INTERFACES[1:]
                for row in measure(cases, interface, given.seed, group)
            ]
        return print(json.dumps(rows)) if os.environ["RANK"] == "0" else None

    rows = [Row(*row) for row in commands.on_two_ranks(__file__, given.seed)]
    for interface in one_rank.INTERFACES[1:]:
        rows += measure(one_rank.cases, interface, given.seed, plait.init())
    rows.sort(key=lambda row: row.usual_seconds / row.seconds)
    show("by time", rows[: given.worst])
    median = statistics.median(row.seconds / row.usual_seconds for row in rows)
    rows.sort(key=lambda row: row.result_bytes - row.peak_bytes)
    show("by memory", rows[: given.worst])
    print(
        f"\nSeed {given.seed}: {len(rows)} cases, of which the median takes {median:.1f}× as long."
    )


if __name__ == "__main__":
    main()
