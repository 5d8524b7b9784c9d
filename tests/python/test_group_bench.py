import csv
import os

import plait
import pytest
from layer_cases import LAYERS
from ranks import PLAIT, finish
from test_collectives import NAMED


def table_of(arguments):
    done = finish([*PLAIT, "bench", *arguments.split(), "--csv"])
    assert done.returncode == 0, done.stdout + done.stderr
    return list(csv.DictReader(done.stdout.splitlines()))


@pytest.mark.parametrize("operation", NAMED)
def test_a_collective_is_checked_at_each_size(operation):
    rows = table_of(
        f"{operation} --ranks 3 -b 48 -e 1K --dtype bf16 --in-place --algorithm one_shot"
    )
    assert [(row["bytes"], row["count"], row["wrong"], row["algorithm"]) for row in rows] == [
        (str(size), str(size // 2), "0", "one_shot") for size in (48, 192, 768)
    ]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_is_checked(layer):
    ranks = 4 if layer == "all_gather_linear_reduce_scatter" else 2
    (row,) = table_of(f"{layer} --ranks {ranks} -m 16 -n 40 -k 64 --weights int8-a8")
    assert (row["m"], row["check"]) == ("16", "ok")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("allreduce", "all_reduce"),
        ("all_reduce -b 4X", "'4X' is not a size"),
        ("all_reduce -m 4", "takes no -m"),
        ("linear --ranks 2", "takes no --ranks"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    done = finish([*PLAIT, "bench", *arguments.split()])
    assert done.returncode == 2 and words in done.stderr


def test_the_ranks_share_out_the_cores():
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    bench = ["bench", "linear_all_reduce", "--ranks=2", "-m1", "-n16", "-k16"]
    done = finish(["env", "-u", "OMP_NUM_THREADS", "taskset", "-c", cpus, *PLAIT, *bench])
    assert "2 ranks of 1 thread(s)" in done.stdout


def test_info_ends_with_the_support_table():
    assert finish([*PLAIT, "info"]).stdout.endswith(plait.support_table())
