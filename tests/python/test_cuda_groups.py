"""What is particular to groups on GPUs. No call here waits for the one before it."""

import ctypes
import threading
import time

import gpu_arrays
import numpy as np
import plait
import pytest
from gpu_arrays import to_gpu
from layer_cases import LAYERS, arrangements, make_case
from ranks import errors_of, on_ranks, size_of

pytestmark = pytest.mark.cuda
simulated = pytest.mark.skipif(
    not gpu_arrays.IS_SIMULATED, reason="test_cuda_torch.py has the like for real processes"
)
PROCESSES = [pytest.param(hosts, marks=simulated) for hosts in ("aaa", "aabb")]


def on_gpus(where, body, run=on_ranks, **options):
    """Threads share GPU 0, and each rank that acts as a process has its own."""

    def settle(group):
        gpu_arrays.this_thread.device = 0 if isinstance(where, int) else group.rank
        return body(group)

    return run(where, settle, **options)


def data(seed, *shape):
    return np.random.default_rng(seed).integers(-9, 9, shape).astype(np.float32)


@pytest.mark.parametrize("where", [1, 3, *PROCESSES])
def test_one_call_does_not_disturb_the_next(where):
    size = size_of(where)
    random = np.random.default_rng(0)
    names = ["one_shot", "two_shot", "hierarchical", "ring", "binomial_tree"]
    calls = [(random.choice(names), random.integers(0, 300)) for _ in range(40)]

    def body(group):
        xs = [to_gpu(data([i, group.rank], count)) for i, (_, count) in enumerate(calls)]
        results = []
        for i, (x, (name, _)) in enumerate(zip(xs, calls, strict=True)):
            results.append(group.all_reduce(x, algorithm=str(name), out=x if i % 2 else None))
            results.append(group.broadcast(results[-1], i % size))
            if i % 7 == 0:
                assert group.all_reduce(np.ones(1)) == size
        for i, result in enumerate(results):
            wanted = sum(data([i // 2, rank], calls[i // 2][1]) for rank in range(size))
            np.testing.assert_array_equal(result.read(), wanted)

    on_gpus(where, body)


@pytest.mark.parametrize("where", [1, 4, PROCESSES[0]])
@pytest.mark.parametrize("layer", LAYERS)
def test_layers_overlap_on_two_streams(where, layer):
    size = size_of(where)
    cases = [make_case(layer, size, each, 40, exact=True) for each in arrangements(layer, size)]

    def body(group):
        operands = [(to_gpu(c.ws[group.rank]), to_gpu(c.xs[group.rank])) for c in cases]
        pairs = zip(cases * 2, operands * 2, strict=True)
        results = [case.call(group, w, x, algorithm="overlapped") for case, (w, x) in pairs]
        for case, result in zip(cases * 2, results, strict=True):
            np.testing.assert_array_equal(result.read(), case.wanted()[group.rank])

    on_gpus(where, body)


def test_many_rows_overlap_by_default():
    case = make_case("linear_reduce_scatter", 2, rows=4096, n=8, k=8, exact=True)

    def body(group):
        result = case.call(group, to_gpu(case.ws[group.rank]), to_gpu(case.xs[group.rank]))
        np.testing.assert_array_equal(result.read(), case.wanted()[group.rank])
        assert "overlapped: so many rows" in group.explain()

    on_gpus(2, body)


@pytest.mark.parametrize("where", [2, pytest.param("ab", marks=simulated)])
def test_a_call_larger_than_the_window_takes_rounds(where):
    count = (1 << 24) + 5

    def body(group):
        x = to_gpu(np.arange(count * group.rank, count * (group.rank + 1)))
        result = group.all_gather(x).read()
        assert result[0] == 0 and (np.diff(result) == 1).all() and len(result) == 2 * count

    on_gpus(where, body)


def test_sums_of_more_terms_than_one_launch_takes():
    size = 35
    xs = np.random.default_rng(0).standard_normal((size, 1, 9), np.float32)

    def body(group):
        x, w = to_gpu(xs[group.rank]), to_gpu(np.eye(9, dtype=np.float32))
        for result in group.all_reduce(x), group.linear_all_reduce(x, w):
            np.testing.assert_array_equal(result.read(), sum(xs))

    on_gpus(size, body)


class Graph:
    """Captures the simulator's default stream."""

    def __enter__(self):
        gpu_arrays.runtime().plait_simulator_begin_capture(gpu_arrays.this_thread.device, None)
        return self

    def __exit__(self, *failure):
        end = gpu_arrays.runtime().plait_simulator_end_capture
        end.restype = ctypes.c_void_p
        self.handle = ctypes.c_void_p(end(gpu_arrays.this_thread.device, None))

    def replay(self):
        gpu_arrays.runtime().plait_simulator_launch(self.handle)


@simulated
@pytest.mark.parametrize("where", [1, "aaa", "aab"])
def test_a_captured_plan_repeats_between_other_calls(where):
    size = size_of(where)
    ws = [data(rank, 10, 6) for rank in range(size)]

    def body(group):
        x, w = to_gpu(data(0, 20, 6)), to_gpu(ws[group.rank])
        plan = group.plan("linear_all_reduce", x, w, algorithm="pipelined")
        with Graph() as graph:
            result = plan.run(x)
        for step in range(1, 5):
            x.write(data([step, group.rank], 20, 6))
            for _ in range(step):
                graph.replay()
            total = group.all_reduce(result)
            wanted = sum(data([step, rank], 20, 6) @ ws[rank].T for rank in range(size))
            np.testing.assert_array_equal(total.read(), size * wanted)

    on_gpus(where, body)


@simulated
def test_what_a_graph_cannot_capture_is_refused():
    def body(group):
        # A GPU each, since the simulator captures its default stream.
        gpu_arrays.this_thread.device = group.rank
        x = to_gpu(data(0, 4))
        group.all_reduce(x, out=x)
        with Graph():
            group.all_reduce(x, out=x if group.size > 1 else None)

    assert "no new array can be made while a CUDA graph" in errors_of(1, body)[0]
    for message in errors_of(2, body):
        assert "ranks that are threads cannot be captured" in message


@simulated
@pytest.mark.parametrize(
    ("where", "leaves", "words"),
    [
        ("aa", True, "rank 1 exited or was killed"),
        ("aa", False, "the GPU of rank 0 timed out after 2 s"),
        ("ab", False, "the GPU of rank 0 timed out after 2 s"),
    ],
)
def test_a_stream_does_not_wait_for_ever(where, leaves, words):
    has_ended = threading.Event()

    def body(group):
        x = to_gpu(data(0, 4))
        plan = group.plan("all_reduce", x)
        with Graph() as graph:
            result = plan.run(x)
        if group.rank == 1:
            return leaves or has_ended.wait(30)
        graph.replay()
        started = time.monotonic()
        result.read()
        assert time.monotonic() - started > 0.5, "it waited for its peer"
        has_ended.set()
        with pytest.raises(plait.Error, match=words):
            plan.run(x)

    on_gpus(where, body, timeout=2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda g, x: g.all_reduce(x if g.rank else np.ones(4, "f")),
            "rank 1 passed arrays on a GPU",
        ),
        (lambda g, x: g.all_reduce(x, out=np.ones(4, "f")), "out is on the CPU"),
        (lambda g, x: g.all_reduce(np.ones(4, "f"), out=x), "out is on GPU 0"),
        (lambda g, x: g.all_reduce(x, algorithm="direct"), "no schedule can touch a peer's arrays"),
        (lambda g, x: g.send(x, 1 - g.rank), "send takes only arrays in CPU memory"),
    ],
)
def test_what_the_engine_lacks_is_refused_on_every_rank(call, words):
    for message in on_gpus(2, lambda group: call(group, to_gpu(data(0, 4))), errors_of):
        assert words in message


@simulated
def test_processes_need_a_gpu_each():
    for message in errors_of("aa", lambda group: group.all_reduce(to_gpu(data(0, 4)))):
        assert "ranks 0 and 1 are processes on one GPU" in message
