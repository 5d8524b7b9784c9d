"""Times the operations through each interface, on random shapes, and lists the worst gaps first."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Iterable, Iterator

import commands
import one_rank
import plait
import torch
import two_ranks
from cases import SIZES, Case, Draw, check

# The interface, the case, Plait's seconds, the peer and its seconds.
Row = tuple[str, str, float, str, float]
PARTS = ["one-rank", "two-ranks", "commands"]


def measure(interface: str, cases: Iterable[Case], group: plait.Group) -> Iterator[Row]:
    def seconds_of(call: object, count: int) -> float:
        group.barrier()
        start = time.perf_counter()
        for _ in range(count):
            call()
        return float(
            group.all_reduce(torch.tensor((time.perf_counter() - start) / count), op="max")
        )

    for case in cases:
        check(case)
        first = [seconds_of(call, 1) for call in (case.own, case.peer)]
        # One that is many times slower needs no precise figure.
        turns = 0 if first[1] > max(5 * first[0], 0.01) else 5
        counts = [int(1e-3 / seconds) + 1 for seconds in first]
        times = [
            (seconds_of(case.own, counts[0]), seconds_of(case.peer, counts[1]))
            for _ in range(turns)
        ]
        own, peer = map(statistics.median, zip(*times or [first], strict=True))
        yield interface, case.name, own, case.peer_name, peer


def on_one_rank(seed: int) -> Iterator[Row]:
    for interface in one_rank.INTERFACES:
        for size in SIZES:
            yield from measure(interface, one_rank.cases(Draw(seed, size, interface)), plait.init())


def as_a_rank(seed: int) -> Iterator[Row]:
    with two_ranks.joined() as (group, backend):
        for interface in two_ranks.INTERFACES:
            for size in ("tiny", "large"):
                cases = two_ranks.cases(Draw(seed, size, interface), group, backend)
                yield from measure(interface, cases, group)
        yield from measure("torch", two_ranks.beginnings(group), group)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=int(time.time()), help="of the shapes")
    parser.add_argument("--threads", type=int, default=1, help="of the part on one rank")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--worst", type=int, default=30, help="how many to list")
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    torch.set_grad_enabled(False)
    plait.set_num_threads(given.threads)
    if "RANK" in os.environ:
        rows = list(as_a_rank(given.seed))
        return print(json.dumps(rows)) if os.environ["RANK"] == "0" else None

    rows = list(on_one_rank(given.seed)) if "one-rank" in given.parts else []
    if "two-ranks" in given.parts:
        rows += commands.on_two_ranks(__file__, given.seed)
    if "commands" in given.parts:
        rows += measure("command line", commands.starts(), plait.init())
        for name, own, limit in commands.from_cpp(Draw(given.seed, "large", "C++")):
            rows.append(("C++", name, own, "the machine's limit", limit))

    rows.sort(key=lambda row: row[4] / row[2])
    print("| interface | case | µs | peer | its µs | gain |\n" + "|---" * 6 + "|")
    for interface, name, own, peer_name, peer in rows[: given.worst]:
        cells = interface, name, f"{own * 1e6:.1f}", peer_name, f"{peer * 1e6:.1f}"
        print("|", " | ".join(cells), f"| {peer / own:.2f}× |")
    gains = [row[4] / row[2] for row in rows]
    print(
        f"\nSeed {given.seed}: {len(rows)} cases, a median gain of {statistics.median(gains):.1f}×."
    )


if __name__ == "__main__":
    main()
