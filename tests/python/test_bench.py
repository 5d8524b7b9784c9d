import csv
import os

import pytest
from collective_cases import NAMED
from layer_cases import LAYERS
from ranks import PLAIT, command, finish, output_of


def table_of(arguments):
    report = output_of(command("bench", *arguments.split(), "--csv"))
    return list(csv.DictReader(report.splitlines()))


@pytest.mark.parametrize(
    "arguments",
    [
        "linear -k 500 --weights int8-g32-a8 --dtype bf16",
        "grouped_linear -k 200 --weights fp16-plain",
        "matmul -k 50 --dtype int8",
        "grouped_matmul -k 50",
        "addr --dtype bf16",
    ],
)
def test_an_operation_on_one_rank_is_checked(arguments):
    (row,) = table_of(f"{arguments} -m 33 -n 300 --threads 1")
    assert (row["m"], row["n"], row["check"]) == ("33", "300", "ok")


@pytest.mark.parametrize("operation", NAMED)
def test_a_collective_is_checked_at_each_size(operation):
    rows = table_of(
        f"{operation} --ranks 3 -b 48 -e 1K --dtype bf16 --in-place --algorithm one_shot"
    )
    assert [(row["bytes"], row["count"], row["wrong"], row["algorithm"]) for row in rows] == [
        (str(size), str(size // 2), "0", "one_shot") for size in (48, 192, 768)
    ]


@pytest.mark.parametrize("options", ["--ranks 1", "--ranks 2 --shared", "--ranks 3 --in-place"])
def test_send_and_recv_are_checked_at_each_size(options):
    rows = table_of(f"send_recv {options} -b 200K -e 1M --dtype int16")
    assert [(row["bytes"], row["count"], row["wrong"]) for row in rows] == [
        (str(size), str(size // 2), "0") for size in (200 << 10, 800 << 10)
    ]
    assert all(row["algbw"] == row["busbw"] for row in rows)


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
        ("all_reduce --ranks 2 --dtype fp7", "unknown dtype 'fp7'"),
        ("all_gather --op max", "takes no --op"),
        ("barrier -e 1M", "takes no --in-place, --shared, --min-bytes or --max-bytes"),
        ("send_recv --algorithm ring", "takes no --algorithm"),
        ("linear --ranks 2", "takes no --ranks"),
        ("linear -n -4", "must be from 1 to 2147483647, not -4"),
        (f"linear_combine -m {2**63 - 1}", f"not {2**63 - 1}"),
        ("matmul --weights int4", "takes no --weights"),
        ("addr -k 4", "takes no -k"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    done = command("bench", *arguments.split())
    assert done.returncode == 2 and words in done.stderr


def test_the_ranks_share_out_the_cores():
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    bench = ["bench", "linear_all_reduce", "--ranks=2", "-m1", "-n16", "-k16"]
    done = finish(["env", "-u", "OMP_NUM_THREADS", "taskset", "-c", cpus, *PLAIT, *bench])
    assert "2 ranks of 1 thread(s)" in done.stdout
