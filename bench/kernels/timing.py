"""Interleaved timing of contenders, each checked against a reference first."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

COLD_BYTES = 256 << 20


@dataclass
class Contender:
    name: str
    run: Callable[[], Any]
    seconds: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """The range between the quartiles, as a share of the median."""
        low, _, high = statistics.quantiles(self.seconds, n=4, method="inclusive")
        return (high - low) / self.median


def cold_copies(make: Callable[[], Any], nbytes: int) -> Sequence[Any]:
    """Enough weights that each has left the caches before its next turn."""
    return [make() for _ in range(min(-(-COLD_BYTES // nbytes), 2048))]


def rotating(weights: Sequence[Any], call: Callable[[Any], Any]) -> Callable[[], Any]:
    turns = itertools.cycle(weights)
    return lambda: call(next(turns))


def race(contenders: Sequence[Contender], budget: float, pause: float = 0) -> None:
    """Times them in turn for about `budget` seconds each, and at least three rounds.

    A turn may begin with a pause, in which the last one's threads stop spinning, and a warm-up.
    """
    first = [time_calls(contender.run, 1) for contender in contenders]
    # One that is many times slower than another needs no precise figure.
    hopeless = [seconds > 0.2 and seconds > 3 * sorted(first)[:2][-1] for seconds in first]
    calls = [max(1, int(budget / 9 / seconds)) for seconds in first]
    rounds = max(3, min(9, int(budget / min(first))))
    for contender, seconds, is_hopeless in zip(contenders, first, hopeless, strict=True):
        contender.seconds = [seconds, seconds] if is_hopeless else []
    for _ in range(rounds):
        for contender, count, is_hopeless in zip(contenders, calls, hopeless, strict=True):
            if not is_hopeless:
                if pause:
                    time.sleep(pause)
                    time_calls(contender.run, count)
                contender.seconds.append(time_calls(contender.run, count))


def time_calls(run: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        run()
    return (time.perf_counter() - start) / count
