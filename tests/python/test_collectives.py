import functools

import ml_dtypes
import numpy as np
import plait
import pytest
from collective_cases import NAMED, assert_same, call, data, expected
from ranks import errors_of, on_ranks, size_of

pytestmark = pytest.mark.usefixtures("device")

GROUPS = [1, 2, 3, 5, 8, "aa", "aaa", "ab", "aabb", "baaab", "abcab", "ABAC"]


@pytest.mark.parametrize("where", GROUPS)
@pytest.mark.parametrize("operation", NAMED)
def test_every_algorithm_on_sizes_that_do_not_divide(where, operation):
    size = size_of(where)
    root = size * 2 // 3
    cases = [[data(r, s) for r in range(size)] for s in [(0, 3), (1,), (7, 3), (4, 0), (53, 1201)]]

    def body(group):
        for inputs in cases:
            wanted = expected(operation, inputs, group.rank, root)
            for algorithm in [None, "one_shot", *NAMED[operation]]:
                x = inputs[group.rank].copy()
                assert_same(call(group, operation, x, root, algorithm=algorithm), wanted)
                assert_same(x, inputs[group.rank])

    on_ranks(where, body)


@pytest.mark.parametrize("where", [2, 3, "aaa", "aab", "ABC"])
@pytest.mark.parametrize("operation", NAMED)
@pytest.mark.parametrize("rows", [6, 7, 150_000])
@pytest.mark.parametrize("shared", [False, True])
def test_in_place_equals_out_of_place(where, operation, rows, shared):
    size = size_of(where)
    inputs = [data(rank, (rows, 2)) for rank in range(size)]

    def body(group):
        rank = group.rank
        wanted = expected(operation, inputs, rank, 1)
        whole = (group.empty if shared else np.empty)((rows * size, 2), np.float32)
        x = out = whole[:rows]
        if operation in ("all_gather", "gather"):
            x, out = whole[rank * rows : (rank + 1) * rows], whole
        elif operation in ("reduce_scatter", "scatter"):
            out = np.array_split(x, size)[rank]
        elif operation == "all_to_all":
            out = whole[: len(wanted)]
        for algorithm in [None, "one_shot", *NAMED[operation]]:
            x[:] = inputs[rank]
            result = call(group, operation, x, 1, out=out, algorithm=algorithm)
            assert result is (None if wanted is None else out)
            assert_same(result, wanted)

    on_ranks(where, body)


@pytest.mark.parametrize("where", [3, "aaa"])
def test_ranks_may_differ_in_placement_and_sharing(where):
    inputs = [data(rank, 100_000) for rank in range(3)]

    def body(group):
        for all_shared in (False, True):
            x = group.empty(100_000) if all_shared or group.rank else np.empty(100_000, np.float32)
            x[:] = inputs[group.rank]
            assert_same(group.all_reduce(x, out=x if group.rank == 1 else None), sum(inputs))

    on_ranks(where, body)


def test_an_output_may_overlap_its_input_anyhow():
    inputs = [data(rank, 90_000) for rank in range(2)]

    def body(group):
        whole = np.zeros(90_010, np.float32)
        whole[:90_000] = inputs[group.rank]
        assert_same(group.all_reduce(whole[:90_000], out=whole[10:]), sum(inputs))

    on_ranks("aa", body)


@pytest.mark.cpu_only("no schedule shares arrays on a GPU")
def test_shared_arrays_are_read_in_place_and_outlive_their_group():
    def body(group):
        x = group.empty(1 << 18, "float32")
        x[:] = group.rank + 1
        group.all_reduce(x, out=x)
        return x, group.explain()

    for x, reason in on_ranks("aaa", body):
        assert (x == 6).all()
        assert reason.startswith("all_reduce: direct on shared arrays: the model predicts one_shot")


@pytest.mark.cpu_only("no schedule shares arrays on a GPU")
@pytest.mark.parametrize("where", ["aa", "aaa"])
def test_a_gather_writes_straight_into_shared_outputs(where):
    counts = [300_001, 7, 0][: len(where)]
    whole = np.arange(sum(counts), dtype=np.float32)

    def body(group):
        out, x = group.empty(len(whole), "float32"), group.empty(counts[group.rank], "float32")
        own = slice(sum(counts[: group.rank]), sum(counts[: group.rank + 1]))
        for given in (x, out[own]):
            out[:] = -1
            given[:] = whole[own]
            assert_same(group.all_gather(given, counts, out=out), whole)
            assert group.explain().startswith("all_gather: direct on shared arrays")

    on_ranks(where, body)


@pytest.mark.parametrize("where", [4, "aaaa", "abab", "ABCB"])
def test_counts_may_be_uneven_and_empty(where):
    counts = [3, 0, 40_000, 1]
    parts = [data(rank, (count, 2)) for rank, count in enumerate(counts)]
    wholes = [data(rank, (sum(counts), 2)) for rank in range(4)]
    cuts = np.cumsum(counts)[:-1]

    def body(group):
        rank = group.rank
        stacked = np.concatenate(parts)
        for algorithm in [None, *NAMED["all_gather"]]:
            assert_same(group.all_gather(parts[rank], counts, algorithm=algorithm), stacked)
        for algorithm in [None, *NAMED["reduce_scatter"]]:
            result = group.reduce_scatter(wholes[rank], counts=counts, algorithm=algorithm)
            assert_same(result, np.split(sum(wholes), cuts)[rank])
        assert_same(group.gather(parts[rank], 1, np.array(counts)), stacked if rank == 1 else None)
        assert_same(group.scatter(wholes[rank], 3, counts), np.split(wholes[3], cuts)[rank])

    on_ranks(where, body)


@pytest.mark.parametrize("where", [3, "aaa", "aba"])
def test_all_to_all_by_counts_and_by_matrix(where):
    matrix = np.array([[2, 0, 50_000], [0, 0, 0], [1, 7, 3]])
    inputs = [data(rank, (matrix[rank].sum(), 2)) for rank in range(3)]

    def body(group):
        rank, x = group.rank, inputs[group.rank]
        pieces = [np.split(inputs[s], np.cumsum(matrix[s])[:-1])[rank] for s in range(3)]
        for algorithm in [None, "pairwise", "bruck"]:
            for counts in [(matrix,), (matrix.tolist(),), (matrix[rank], matrix[:, rank])]:
                result = group.all_to_all(x, *counts, algorithm=algorithm)
                assert_same(result, np.concatenate(pieces))
        assert_same(group.all_to_all(x, matrix[rank]), np.concatenate(pieces))

    on_ranks(where, body)


OPERATORS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
EXACT = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    np.float16,
    ml_dtypes.bfloat16,
    np.float32,
    np.float64,
]


@pytest.mark.parametrize("dtype", EXACT)
def test_integers_wrap(dtype):
    raw = np.random.default_rng(1).integers(0, 2**64, (3, 5003), np.uint64)
    inputs = (raw % 2 if dtype == "bool" else raw).astype(dtype)

    def body(group):
        for op, function in OPERATORS.items():
            assert_same(
                group.all_reduce(inputs[group.rank], op), functools.reduce(function, inputs)
            )

    on_ranks(3, body)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.filterwarnings("ignore:(invalid value|overflow)")
def test_floats_accumulate_wide_and_keep_nan(dtype):
    inputs = (np.random.default_rng(2).standard_normal((3, 1003)) * 3).astype(dtype)
    for rank in range(3):
        inputs[rank, 100 * rank] = inputs[rank, 1000 + rank] = np.nan
    wide = inputs.astype(np.float64 if dtype is np.float64 else np.float32)
    wanted = {op: functools.reduce(OPERATORS[op], wide) for op in ["sum", "prod", "min", "max"]}
    wanted["avg"] = wanted["sum"] / 3
    wanted = {op: values.astype(dtype).astype(np.float64) for op, values in wanted.items()}

    def body(group):
        for op, values in wanted.items():
            result = group.all_reduce(inputs[group.rank], op)
            assert result.dtype == dtype
            assert_same(result.astype(np.float64), values)

    on_ranks(3, body)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers(dtype):
    inputs = [(data(rank, 700) + 1j * data(rank + 9, 700)).astype(dtype) for rank in range(2)]

    def body(group):
        assert_same(group.all_reduce(inputs[group.rank], "avg"), sum(inputs) / 2)
        assert_same(group.all_reduce(inputs[group.rank], "prod"), inputs[0] * inputs[1])

    on_ranks(2, body)


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize("out_dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_narrow_reductions(dtype, out_dtype):
    inputs = [(data(rank, 333) + 70).astype(dtype) for rank in range(4)]
    wanted = sum(x.astype(np.float32) for x in inputs).astype(out_dtype)

    def body(group):
        for algorithm in [None, "hierarchical"]:
            result = group.all_reduce(inputs[group.rank], out_dtype=out_dtype, algorithm=algorithm)
            assert_same(result, wanted)

    on_ranks("aabb", body)


@pytest.mark.parametrize("where", [5, "abcab"])
def test_a_sum_is_rounded_once(where):
    def body(group):
        x = np.full(40, 256 if group.rank == 0 else 1, ml_dtypes.bfloat16)
        for algorithm in [None, *NAMED["all_reduce"]]:
            assert (group.all_reduce(x, algorithm=algorithm) == 260).all()

    on_ranks(where, body)


@pytest.mark.parametrize("where", [3, 5, "aaa", "aaaaa", "baaab"])
def test_bits_do_not_depend_on_size_or_rank(where):
    size = size_of(where)
    rng = np.random.default_rng(3)
    inputs = (rng.standard_normal((size, 64)) * 10.0 ** rng.integers(-3, 4, (size, 64))).astype(
        "f4"
    )
    hosts = "a" * size if isinstance(where, int) else where
    by_host = [[inputs[r] for r in range(size) if hosts[r] == h] for h in dict.fromkeys(hosts)]
    wanted = sum(sum(terms) for terms in by_host)
    assert (wanted != sum(inputs[::-1])).any()

    def body(group):
        algorithms = set()
        for repeats in [1 << power for power in range(15)]:
            result = group.all_reduce(np.tile(inputs[group.rank], (repeats, 1)))
            algorithms.add(group.explain().split()[1])
            assert (result == wanted).all()
            assert (group.reduce_scatter(np.tile(inputs[group.rank], (repeats, 1))) == wanted).all()
        assert len(algorithms) > 1

    on_ranks(where, body)


def test_only_the_given_column_is_read_and_written():
    inputs = [data(rank, (9, 4)) for rank in range(3)]

    def body(group):
        matrix, wanted = inputs[group.rank].copy(), inputs[group.rank].copy()
        group.broadcast(matrix[:, 1], 2, out=matrix[:, 1])
        group.all_reduce(matrix[::-1, 2], out=matrix[::-1, 2])
        wanted[:, 1], wanted[:, 2] = inputs[2][:, 1], sum(inputs)[:, 2]
        assert_same(matrix, wanted)
        assert_same(group.all_gather(inputs[group.rank].T), np.concatenate([x.T for x in inputs]))

    on_ranks(3, body)


def test_scalars():
    def body(group):
        assert group.all_reduce(np.float32(group.rank)).shape == ()
        assert_same(group.all_gather(np.int64(group.rank)), np.arange(3))

    on_ranks(3, body)


@pytest.mark.parametrize("where", [6, "aaaaaa", "aabbcc", "AABBCC"])
def test_split_keeps_ranks_in_order(where):
    def body(group):
        half = group.split(None if group.rank == 4 else group.rank % 2)
        group.barrier()
        if half is None:
            return None
        pair = half.split(half.rank // 2)
        return half.all_gather(np.array([group.rank])).tolist(), pair.size

    evens, odds = [0, 2], [1, 3, 5]
    assert on_ranks(where, body) == [(evens, 2), (odds, 2), (evens, 2), (odds, 2), None, (odds, 1)]


@pytest.mark.parametrize("where", [2, "ab"])
def test_messages_match_in_order(where):
    messages = [data(i, n) for i, n in enumerate([0, 1, 17, 700_001, 5, 131_008])]

    def body(group):
        for message in messages:
            if group.rank == 0:
                group.send(message, 1)
            else:
                assert_same(group.recv(np.empty((message.size, 2), "f4")[:, 0], 0), message)

    on_ranks(where, body)


@pytest.mark.parametrize("where", [1, 3, "aab", "ABC"])
def test_a_batch_cannot_deadlock_and_may_reuse_an_array(where):
    size = size_of(where)

    def body(group):
        before, after = (group.rank - 1) % size, (group.rank + 1) % size
        large, small = data(group.rank, 900_000), data(group.rank + 9, 3)
        sends = [("send", large, after), ("send", small, after)]
        receives = [("recv", large, before), ("recv", small, before)]
        group.batch_send_recv(receives + sends if group.rank % 2 else sends + receives)
        assert_same(large, data(before, 900_000))
        assert_same(small, data(before + 9, 3))

    on_ranks(where, body)


def read_only():
    array = np.zeros(4, np.float32)
    array.flags.writeable = False
    return array


ONES = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("bad_call", "words"),
    [
        (lambda g: g.all_reduce([1, 2]), "x: expected a NumPy array"),
        (lambda g: g.all_reduce(ONES, "mean"), "unknown op 'mean'; use one of sum, prod"),
        (lambda g: g.all_reduce(ONES, "xor"), "op=xor on {}. What works: bool, int8"),
        (lambda g: g.all_reduce(ONES.astype("i4"), "avg"), "int32 in and int32 out is not"),
        (lambda g: g.all_reduce(ONES, out=np.ones(5, "f4")), "out is float32 [5] but the result"),
        (lambda g: g.all_reduce(ONES, out=read_only()), "out is read-only"),
        (lambda g: g.all_reduce(ONES, algorithm="bruck"), "use one of one_shot, two_shot"),
        (lambda g: g.all_reduce(np.array(["a"])), "unknown dtype"),
        (lambda g: g.broadcast(ONES, 2), "root 2 is not one of the group's 2 ranks"),
        (lambda g: g.broadcast(ONES, "0"), "root must be a 64-bit integer"),
        (lambda g: g.all_gather(ONES, [4, -1]), "counts[1] is negative: -1"),
        (lambda g: g.all_gather(ONES, [4]), "counts has 1 values, not 2"),
        (lambda g: g.all_gather(ONES, [3, 3]), "x has 4 rows but counts[1] is 3"),
        (lambda g: g.reduce_scatter(ONES, counts=[1, 2]), "counts add up to 3 but x has 4 rows"),
        (lambda g: g.reduce_scatter(np.float32(1)), "x is a scalar"),
        (lambda g: g.send(ONES, 1), "can send to itself only in a batch"),
        (lambda g: g.recv(ONES, 7), "7 is not one of the group's 2 ranks"),
        (lambda g: g.batch_send_recv([("push", ONES, 0)]), "entry 0 is not"),
        (lambda g: g.batch_send_recv(3), "not iterable"),
        (lambda g: g.empty((2, -1), "float32"), "negative extent"),
    ],
)
def test_one_ranks_bad_arguments_are_an_error_on_all(bad_call, words, device):
    for message in errors_of(2, lambda g: bad_call(g) if g.rank == 1 else g.all_reduce(ONES)):
        assert words.format("CUDA" if device == "cuda" else "shared memory") in message
        assert "rank 1" in message


def test_the_support_table_names_the_narrow_reductions():
    assert (
        "| int8, float8_e4m3fn, float8_e5m2 | float16, bfloat16, float32 |" in plait.support_table()
    )
