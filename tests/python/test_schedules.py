"""Building a schedule in Python, and running it or a file on a group."""

import csv
import re
from pathlib import Path

import numpy as np
import plait
import pytest
from collective_cases import NAMED, expected

CORPUS = Path(__file__).parents[3] / "shared" / "schedules"


def corpus_rows():
    if not CORPUS.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"{CORPUS} is absent"))]
    with open(CORPUS / "expected.tsv") as file:
        rows = csv.DictReader(file, delimiter="\t")
        return [pytest.param(row, id=Path(row["file"]).name) for row in rows]


def exchange_and_sum():
    schedule = plait.Schedule("all_reduce", 2)
    for rank in range(2):
        x = schedule.input(rank)
        queue = schedule.queue(rank).send(x, 1 - rank)
        queue.reduce([x, plait.message(1 - rank)], schedule.output(rank))
    return schedule


def run_and_compare(schedule, sizes=(), stands_for=None):
    """Runs it on whole numbers, whose sums are exact in any order.

    The chunks divide the first size, but not the next two.
    """
    operation, root = stands_for or (schedule.operation, schedule.root)
    chunks = len(schedule.input(root))
    random = np.random.default_rng(0)
    calls = [
        random.integers(-999, 999, (schedule.ranks, rows)).astype(np.float32)
        for rows in [3 * chunks, 2 * chunks + 1, 1, 0, *sizes]
    ]
    given = [xs.copy() for xs in calls]
    results = plait.spawn(
        schedule.ranks, lambda group: [group.run(schedule, xs[group.rank]) for xs in given]
    )
    for call, xs in enumerate(calls):
        np.testing.assert_array_equal(given[call], xs)
        for rank in range(schedule.ranks):
            wanted = expected(operation, xs, rank, root)
            if wanted is not None or not stands_for:
                np.testing.assert_array_equal(results[rank][call], wanted, strict=True)


def test_an_edit_takes_the_proof_away():
    schedule = exchange_and_sum()
    queue = schedule.queue(0)
    assert plait.verify(schedule).canonical
    run_and_compare(schedule)
    queue.reduce([schedule.output(0), schedule.input(0)], schedule.output(0))
    assert not plait.verify(schedule)
    with pytest.raises(plait.Error, match=r"more than once: rank 0's input\[0\]"):
        run_and_compare(schedule)


def test_a_queue_stays_valid_when_its_rank_gets_more():
    schedule = plait.Schedule("broadcast", 1)
    first = schedule.queue(0)
    schedule.queue(0, 1000)
    first.copy(schedule.input(0), schedule.output(0))
    assert plait.verify(schedule).ok


def test_slices_index_like_lists():
    chunks = plait.Schedule("all_gather", 3, chunks_per_block=2).output(1)
    assert [chunk.index for chunk in chunks[2:5]] == [2, 3, 4]
    assert repr(chunks[-1]) == "rank 1's output[5]"


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda s: plait.Schedule("allreduce", 2), "unknown operation"),
        (lambda s: plait.Schedule("reduce", 2, root=2), "root 2 is not one of 2"),
        (lambda s: plait.Schedule("reduce", 2, inplace=True), "unknown option 'inplace'"),
        (lambda s: plait.Schedule("reduce", None), "ranks"),
        (lambda s: plait.Schedule("all_to_all", 9000), "past the limit of 16777216 chunks"),
        (lambda s: s.queue(2), "2 is not one of its 2 ranks"),
        (lambda s: s.input(0)[1], "has no chunk 1"),
        (lambda s: s.queue(0).send("x", 1), "send: expected a plait.Slice, not str"),
        (lambda s: s.add_scratch(0, s.input(0), "fp32"), "unknown format 'fp32'"),
        (lambda s: plait.verify("ring.xml"), "must be a plait.Schedule"),
        (lambda s: plait.load_schedule(3), "3 is not a path"),
    ],
)
def test_bad_arguments_raise_plait_errors(call, error):
    with pytest.raises(plait.Error, match=error):
        call(exchange_and_sum())


@pytest.mark.parametrize("operation", NAMED)
@pytest.mark.usefixtures("device")
def test_built_in_schedules_run_after_a_trip_through_xml(operation):
    for algorithm in plait.algorithms_for(operation, 5):
        text = plait.make_schedule(operation, 5, algorithm, root=3).to_msccl_xml()
        run_and_compare(plait.parse_schedule(text, root=3))


@pytest.mark.parametrize("placement", ['inplace="1" outofplace="0"', 'inplace="0" outofplace="1"'])
@pytest.mark.usefixtures("device")
def test_a_file_runs_in_many_rounds_and_onto_its_input(placement):
    text = (Path(__file__).parents[1] / "formats" / "files" / "pair.xml").read_text()
    schedule = plait.parse_schedule(text.replace('inplace="1" outofplace="1"', placement))
    run_and_compare(schedule, sizes=[3_000_001])

    def largest_in_place(group):
        x = np.array([group.rank, 1 - group.rank, 7, -group.rank])
        group.run(schedule, x, op="max", out=x)
        return x.tolist()

    assert plait.spawn(2, largest_in_place) == [[1, 1, 7, 0]] * 2


@pytest.mark.usefixtures("device")
def test_a_custom_schedule_runs_and_may_work_in_its_input():
    shift = plait.Schedule("custom", 3)
    for rank in range(3):
        queue = shift.queue(rank).send(shift.input(rank), (rank + 1) % 3)
        queue.recv(shift.input(rank), (rank - 1) % 3).copy(shift.input(rank), shift.output(rank))
    xs = np.arange(6).reshape(3, 2)
    results = plait.spawn(3, lambda group: group.run(shift, xs[group.rank]).tolist())
    assert results == [[4, 5], [0, 1], [2, 3]]
    assert xs.tolist() == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.filterwarnings("ignore:line")
@pytest.mark.parametrize("row", corpus_rows())
def test_published_files_get_their_verdict_and_run(row):
    path = CORPUS / row["file"]
    schedule = plait.load_schedule(path)
    found = {finding.kind for finding in plait.verify(schedule).findings}
    if row["expected"] != "ok":
        assert set(row["expected"].split(",")) <= found
        return
    assert not found
    assert plait.verify(plait.parse_schedule(schedule.to_msccl_xml())).ok
    if schedule.ranks > 16:
        return
    if schedule.operation == "custom":
        operation, root = re.search(r"(broadcast|reduce)_root(\d+)", path.name).groups()
        run_and_compare(schedule, stands_for=(operation, int(root)))
    else:
        run_and_compare(schedule)
