"""Plait's collectives beside Open MPI's and MPICH's, each in the better of its two placements."""

import argparse
import os
import statistics
import subprocess
from pathlib import Path
from typing import NamedTuple

OPERATIONS = "all_reduce,reduce_scatter,all_gather,all_to_all,broadcast"
SIZES = "64,8192,262144,4194304,67108864"


class Timing(NamedTuple):
    median: float
    spread: float
    round_trip: float


# By operation, size and library.
Timings = dict[tuple[str, int, str], Timing]


def measure(command: list[str]) -> Timings:
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    lines = subprocess.check_output(command, text=True, env=os.environ | allowed).splitlines()
    timings: Timings = {}
    for operation, size, library, _, *numbers in map(str.split, lines):
        low, median, high, round_trip = map(float, numbers)
        timing = Timing(median, (high - low) / median, round_trip)
        key = (operation, int(size), library)
        timings[key] = min(timing, timings.get(key, timing))
    return timings


def print_table(runs: list[Timings], library: str, operations: list[str], sizes: list[int]) -> None:
    print(f"\n| {library} buffers |", " | ".join(f"{size} B" for size in sizes), "| mean |")
    print("|---" * (len(sizes) + 2) + "|")
    for operation in operations:
        cells, ratios = [], []
        for size in sizes:
            # A ratio holds only within one run, so the MPI that is closer to Plait counts.
            pairs = [(run[operation, size, library], run[operation, size, "mpi"]) for run in runs]
            own, peer = min(pairs, key=lambda pair: pair[1].median / pair[0].median)
            ratios.append(peer.median / own.median)
            cells.append(f"{own.median:.{2 if own.median < 10 else 0}f} ({ratios[-1]:.2f}×)")
        print(
            f"| {operation} |", " | ".join(cells), f"| {statistics.geometric_mean(ratios):.2f}× |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=Path("build/bench/bench/collectives"))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--operations", default=OPERATIONS)
    parser.add_argument("--sizes", default=SIZES, help="of the whole buffer, in bytes")
    given = parser.parse_args()
    launchers = {"ompi-c": ["mpirun.openmpi", "--oversubscribe"]}
    # MPICH never yields its core, so with more ranks than cores a call takes whole time slices.
    if given.ranks <= len(os.sched_getaffinity(0)):
        launchers["mpich"] = ["mpirun.mpich", "-bind-to", "core"]
    arguments = [given.operations, given.sizes]
    runs = [
        measure(
            [*launcher, "-n", str(given.ranks), str(given.programs / f"beside_{mpi}"), *arguments]
        )
        for mpi, launcher in launchers.items()
    ]
    print("Plait's median in microseconds, and in brackets how many times as long MPI takes.")
    sizes = [int(size) for size in given.sizes.split(",")]
    for library in ("private", "shared"):
        print_table(runs, library, given.operations.split(","), sizes)
    timings = [timing for run in runs for timing in run.values()]
    trips = [timing.round_trip for timing in timings]
    spread = statistics.median(timing.spread for timing in timings)
    print(f"\nThe quartiles are typically {spread:.0%} apart.")
    print(f"A cache line's round trip took {min(trips):.0f} to {max(trips):.0f} ns.")


if __name__ == "__main__":
    main()
