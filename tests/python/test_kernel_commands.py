"""plait kernels, plait tune, and the file of tunings."""

import csv
import json
import sys

import plait
import pytest
from ranks import command, finish, output_of

TUNE = ["tune", "-m", "20", "-n", "300", "-k", "600", "--threads", "1", "--seconds", "0.05"]
DIGEST = """
import hashlib, numpy as np, plait
plait.set_num_threads({threads})
random = np.random.default_rng(0)
w = plait.pack(random.standard_normal((300, 600)).astype(np.float16))
for _ in range(2):
    y = plait.linear(random.standard_normal((20, 600), np.float32), w)
print(hashlib.sha256(y).hexdigest())
"""


def report_of(*arguments):
    return output_of(command(*arguments))


def digest(threads=1, **environment):
    done = finish([sys.executable, "-c", DIGEST.format(threads=threads)], **environment)
    return output_of(done), done.stderr


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "plait"


def test_kernels_lists_the_catalog():
    lines = report_of("kernels", "--kind", "linear", "--dtype", "bf16", "--layout", "row_major")
    expected = plait.kernels(kind="linear", dtype="bf16", layout="row_major")
    assert [line.split()[0] for line in lines.splitlines()[1:]] == [
        kernel.description.name for kernel in expected
    ]
    assert 0 < len(expected) < len(plait.kernels())


def test_tuning_is_saved_and_a_bad_file_gives_one_warning(cache, tmp_path):
    untuned, warnings = digest()
    assert warnings == ""
    report = report_of(*TUNE, "--weights", "fp16", "--csv", str(tmp_path / "all.csv"))
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text().splitlines()))
    assert len(rows) > 10
    assert [line.split()[0] for line in report.splitlines()[2:12]] == [
        row["kernel"] for row in rows[:10]
    ]
    (path,) = cache.iterdir()
    saved = json.loads(path.read_text())
    (choice,) = saved["choices"]
    (chosen,) = (row for row in rows if row["chosen"] == "1")
    for name in ("kernel", "slab_rows", "block_rows", "block_columns", "block_segments"):
        assert str(choice[name]) == chosen[name]
    assert digest() == (untuned, "")

    for text in (
        path.read_text()[:-20],
        json.dumps(saved | {"version": 999}),
        json.dumps(saved | {"cpu": "another"}),
        json.dumps(saved | {"choices": [choice | {"block_rows": 0}]}),
        json.dumps(saved | {"choices": [choice | {"kernel": "none"}]}),
    ):
        path.write_text(text)
        result, warnings = digest()
        assert result == untuned
        assert len(warnings.splitlines()) == 1
        assert str(path) in warnings


def test_matmul_has_choices_of_its_own_beside_those_of_an_older_file(cache):
    report_of(*TUNE, "--weights", "fp32-plain")
    (path,) = cache.iterdir()
    saved = json.loads(path.read_text())
    (of_linear,) = saved["choices"]
    older = {key: value for key, value in of_linear.items() if key != "transposed"}
    path.write_text(json.dumps(saved | {"choices": [older]}))

    report_of(*TUNE, "matmul")
    kept, of_matmul = json.loads(path.read_text())["choices"]
    assert kept == of_linear
    assert (of_matmul["transposed"], of_matmul["n"], of_matmul["k"]) == (True, 300, 600)


def test_a_dry_run_saves_nothing(cache):
    assert "chosen" in report_of(*TUNE, "--weights", "int4-g32-a8", "--dry-run")
    assert not cache.exists()


@pytest.mark.parametrize("nodes", [2, 6])
def test_bits_are_the_same_on_several_numa_nodes(nodes):
    assert digest(12, HWLOC_SYNTHETIC=f"pack:{nodes} [numa] core:{12 // nodes} pu:1") == digest()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kernels --layout round", "round"),
        ("tune -m 0", "must be from 1 to 2147483647, not 0"),
        ("tune --weights bf16-g32", "cannot be 'g32'"),
        ("tune addr", "unknown operation to tune 'addr'; use one of linear, matmul"),
        ("tune matmul --weights int4", "matmul takes no --weights"),
        ("tune matmul --dtype int8", "not int8"),
    ],
)
def test_bad_arguments(arguments, message):
    result = command(*arguments.split())
    assert result.returncode == 2
    assert message in result.stderr
