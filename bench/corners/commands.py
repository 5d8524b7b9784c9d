"""What is timed as a whole process: imports, the launcher, and C++ through `plait bench`."""

import csv
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from cases import Case, Draw

PLAIT = [sys.executable, "-m", "plait"]


def run(*command: str) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def on_two_ranks(script: str, seed: int) -> Any:
    """What its first rank prints as JSON."""
    return json.loads(run(*PLAIT, "run", "-n", "2", "--", sys.executable, script, f"--seed={seed}"))


def starts() -> Iterator[Case]:
    def python(code: str) -> partial[str]:
        return partial(run, sys.executable, "-c", code)

    first_call = "import numpy as np{}; x = np.ones((64, 64), 'f'); {}"
    yield Case(
        "import plait", python("import plait"), python("import numpy"), "import numpy", False
    )
    yield Case(
        "import, and the first matmul",
        python(first_call.format(", plait", "plait.matmul(x, x)")),
        python(first_call.format("", "x @ x")),
        "NumPy",
        False,
    )
    torchrun = partial(
        run,
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--no-python",
        "true",
    )
    yield Case(
        "plait run",
        partial(run, *PLAIT, "run", "-n", "2", "--", "true"),
        torchrun,
        "torchrun",
        False,
    )


def from_cpp(draw: Draw) -> Iterator[tuple[str, float, float]]:
    """Each operation's name, its time, and the least that this machine could take."""
    for operation in (
        "linear",
        "grouped_linear",
        "matmul",
        "grouped_matmul",
        "linear_all_reduce --ranks 2",
    ):
        sizes = f"-m {draw.rows()} -n {draw.side()} -k {draw.side()}"
        (row,) = csv.DictReader(
            run(*PLAIT, *f"bench {operation} {sizes} --threads 1 --csv".split()).splitlines()
        )
        seconds, share = float(row["us"]) / 1e6, float(row["% of limit"]) / 100
        yield f"{operation} {sizes}", seconds, seconds * share
