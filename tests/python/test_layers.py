import dataclasses

import ml_dtypes
import numpy as np
import plait
import pytest
from layer_cases import (
    EXPERT_LAYERS,
    EXPERTS,
    LAYERS,
    SUMMING_LAYERS,
    arrangements,
    assert_within,
    make_case,
)
from ranks import on_ranks, size_of

pytestmark = pytest.mark.usefixtures("device")

BF16 = ml_dtypes.bfloat16
DENSE_LAYERS = LAYERS[:4]


@pytest.mark.parametrize("where", [*range(1, 9), "aa", "ab", "aabb", "baaabc"])
@pytest.mark.parametrize("layer", LAYERS)
def test_every_arrangement_and_algorithm_matches_float64(where, layer):
    size = size_of(where)
    cases = [
        make_case(layer, size, options, rows)
        for options in arrangements(layer, size)
        for rows in (0, 1, 11)
    ]
    answers = [(case.wanted(), case.bounds()) for case in cases]
    algorithms = [None, "one_shot", "hierarchical", "pipelined"]
    algorithms += ["two_shot"] * (layer == "linear_all_reduce")

    def body(group):
        for case, (wanted, bounds) in zip(cases, answers, strict=True):
            w = plait.pack(case.ws[group.rank])
            for algorithm in algorithms:
                out = np.full(wanted[group.rank].shape, np.nan, np.float32)
                case.call(group, w, out=out, algorithm=algorithm)
                assert_within(out, wanted[group.rank], bounds[group.rank])

    on_ranks(where, body)


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float16])
@pytest.mark.parametrize("layer", LAYERS)
def test_each_float_type_is_rounded_once_packed_or_plain(layer, dtype):
    for options in arrangements(layer, 4):
        case = make_case(layer, 4, options, k=900, dtype=dtype, exact=True)
        wanted = case.wanted()
        for prepare in (plait.pack, np.asfortranarray, np.asarray):
            results = plait.spawn(4, lambda g, c=case, f=prepare: c.call(g, f(c.ws[g.rank])))
            for result, exact in zip(results, wanted, strict=True):
                np.testing.assert_array_equal(result, exact.astype(dtype), strict=True)


@pytest.mark.parametrize("where", [2, "ab"])
def test_partial_sums_are_not_rounded(where):
    xs = [np.array([[256, 1]], BF16), np.array([[-256, 0]], BF16)]
    w = plait.pack(np.ones((1, 2), BF16))
    assert on_ranks(where, lambda g: g.linear_all_reduce(xs[g.rank], w).item()) == [1, 1]


@pytest.mark.parametrize("where", [2, "ab"])
@pytest.mark.parametrize("layer", LAYERS)
def test_layers_larger_than_the_window(where, layer):
    rows = 500 if layer in EXPERT_LAYERS else 1300
    n, k = (2900, 3) if layer in SUMMING_LAYERS else (3, 2900)
    for options in arrangements(layer, 2)[::2]:
        case = make_case(layer, 2, options, rows, n, k, exact=True)
        results = on_ranks(where, lambda g, c=case: c.call(g, plait.pack(c.ws[g.rank])))
        for result, wanted in zip(results, case.wanted(), strict=True):
            assert np.array_equal(result, wanted)


@pytest.mark.parametrize("size", [3, 5, 6])
def test_a_weight_that_does_not_divide_is_sharded(size):
    x, w = np.random.default_rng(0).integers(-5, 5, (2, 64, 64)).astype(np.float32)

    def body(group):
        hidden = plait.linear(x, group.shard(w, "rows"))
        return group.linear_all_reduce(hidden, plait.pack(group.shard(w, "columns")))

    for result in plait.spawn(size, body):
        np.testing.assert_array_equal(result, x @ w.T @ w.T)


def silu(values):
    return values / (1 + np.exp(-values))


@pytest.mark.parametrize("where", [1, 4, "aabb"])
@pytest.mark.parametrize("layer", DENSE_LAYERS)
@pytest.mark.parametrize("activation", ["relu", "swiglu"])
@pytest.mark.parametrize("n", [38, 4200])
def test_the_epilogue_applies_once(where, layer, activation, n):
    size = size_of(where)
    options = {"grid": (2, 2), "gather_inner": True} if size == 4 and layer == LAYERS[3] else None
    case = make_case(layer, size, options, n=n, k=5, exact=True, step=2)
    sums = case.wanted()

    def body(group):
        random = np.random.default_rng(group.rank)
        bias = random.integers(-4, 5, sums[group.rank].shape[1]).astype(np.float32)
        wanted = sums[group.rank] + bias
        if activation == "relu":
            wanted = np.maximum(wanted, 0)
        else:
            gate, up = np.split(wanted, 2, axis=1)
            wanted = silu(gate) * up
        residual = random.integers(-4, 5, wanted.shape).astype(np.float32)
        w = plait.pack(case.ws[group.rank], gated=activation == "swiglu")
        result = case.call(group, w, bias=bias, activation=activation, residual=residual)
        bound = 2.0**-20 * (abs(wanted) + abs(residual)) + 1e-30
        assert_within(result, wanted + residual, bound)
        case.call(group, w, bias=bias, activation=activation, residual=residual, out=residual)
        np.testing.assert_array_equal(residual, result)

    on_ranks(where, body)


@pytest.mark.parametrize("where", [4, "aabb"])
@pytest.mark.parametrize("layer", EXPERT_LAYERS)
@pytest.mark.parametrize("team", [1, 2, 4])
def test_each_experts_bias_applies_once(where, layer, team):
    case = make_case(layer, 4, {"tp_size": team}, exact=True)
    sums = layer == "linear_combine"
    biases = [
        np.random.default_rng(r // team if sums else r).integers(-9, 9, w.shape[:2]).astype("f")
        for r, w in enumerate(case.ws)
    ]
    # A bias is one more column of weights, which meets ones on just one of the ranks that sum.
    wanted = dataclasses.replace(
        case,
        xs=[np.c_[x, np.full(len(x), not sums or r % team == 0)] for r, x in enumerate(case.xs)],
        ws=[np.dstack([w, bias]) for w, bias in zip(case.ws, biases, strict=True)],
    ).wanted()

    def body(group):
        residual = np.random.default_rng(9).integers(-9, 9, wanted[group.rank].shape).astype("f")
        result = case.call(group, bias=biases[group.rank], activation="relu", residual=residual)
        np.testing.assert_array_equal(result, np.maximum(wanted[group.rank], 0) + residual)

    on_ranks(where, body)


@pytest.mark.parametrize("layer", EXPERT_LAYERS)
@pytest.mark.parametrize("own", [[3, 0, 5, 0, 0, 0], [4, 0, 0, 0, 0, 0], [0] * 6])
def test_empty_experts_and_ranks_and_a_roomy_out(layer, own):
    case = make_case(layer, 2, {"tp_size": 1, "counts": np.array([own, own])}, exact=True)
    wanted = case.wanted()

    def body(group):
        rows, columns = wanted[group.rank].shape
        out = np.full((rows + 2, columns), np.nan, np.float32)
        np.testing.assert_array_equal(case.call(group, out=out), wanted[group.rank])
        assert np.isnan(out[rows:]).all()

    plait.spawn(2, body)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("kind", "group_size"), [("int8", None), ("int4", 32), ("fp8", None)])
def test_quantised_weights(layer, kind, group_size):
    case = make_case(layer, 3, k=70)
    ws = [plait.quantize(w, kind, group_size) for w in case.ws]
    case.ws = [w.dequantize() for w in ws]
    results = plait.spawn(3, lambda group: case.call(group, ws[group.rank]))
    for result, wanted, bound in zip(results, case.wanted(), case.bounds(), strict=True):
        assert_within(result, wanted, bound)


@pytest.mark.parametrize("where", [4, "abab"])
@pytest.mark.parametrize("layer", LAYERS)
def test_int8_rows_travel_with_their_scales(where, layer):
    for options in arrangements(layer, 4):
        case = make_case(layer, 4, options, dtype=np.int8, exact=True)
        scales = [2.0 ** ((np.arange(len(x)) + r) % 5 - 2) for r, x in enumerate(case.xs)]
        xs = [x * scale[:, None] for x, scale in zip(case.xs, scales, strict=True)]
        ws = [w * (r + 1.0) for r, w in enumerate(case.ws)]
        wanted = dataclasses.replace(case, xs=xs, ws=ws).wanted()

        def body(group, case=case, scales=scales):
            q = case.ws[group.rank]
            w = plait.pack(q, scale=np.full(q.shape[:-1], group.rank + 1, np.float32))
            return case.call(group, w, x_scale=scales[group.rank].astype(np.float32))

        for result, exact in zip(on_ranks(where, body), wanted, strict=True):
            np.testing.assert_array_equal(result, exact)


def test_an_int32_bias_belongs_to_its_ranks_product():
    def body(group):
        w = plait.pack(np.ones((2, 4), np.int8), scale=np.float32(group.rank + 1))
        bias = np.array([10, 20], np.int32)
        return group.linear_all_reduce(np.ones((1, 4), np.int8), w, bias=bias, x_scale=0.5)

    for result in plait.spawn(2, body):
        np.testing.assert_array_equal(result, [[14 * 1.5, 24 * 1.5]])


@pytest.mark.parametrize("where", [3, "aab"])
@pytest.mark.parametrize("layer", SUMMING_LAYERS)
@pytest.mark.parametrize(
    ("wire", "unit"), [("bf16", 2**-8), ("fp16", 2**-11), ("int8", 1 / 254), ("fp8", 2**-4)]
)
def test_a_narrow_wire_loses_no_more_than_its_type(where, layer, wire, unit):
    case = make_case(
        layer, 3, {"grid": (1, 3), "gather_inner": True} if "gather" in layer else None, n=2300, k=8
    )
    results = on_ranks(where, lambda group: case.call(group, wire=wire))
    full = on_ranks(where, case.call)
    for result, wanted, magnitude in zip(results, case.wanted(), case.magnitudes(), strict=True):
        # A sum is narrowed on its rank, on its host and once it is whole, by its block's largest.
        assert_within(result, wanted, 3 * unit * magnitude.max(axis=1, keepdims=True))
    assert not np.array_equal(np.concatenate(results), np.concatenate(full))
    if layer == "linear_all_reduce":
        assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.parametrize("layer", LAYERS[:2])
@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_the_norm_is_a_second_result(layer, dtype):
    case = make_case(layer, 3, dtype=dtype)
    weight = np.random.default_rng(1).normal(size=37).astype(dtype)

    def body(group):
        result, normed = case.call(group, norm=(weight, 0.5))
        np.testing.assert_array_equal(result, case.call(group))
        wide = result.astype(np.float64)
        wanted = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 0.5) * weight.astype(np.float64)
        assert normed.dtype == dtype
        assert_within(
            normed, wanted, (float(ml_dtypes.finfo(dtype).eps) / 2 + 2**-19) * abs(wanted)
        )

    plait.spawn(3, body)


@pytest.mark.parametrize("where", [3, "aab"])
def test_weights_share_a_gather_and_it_can_be_kept(where):
    case = make_case("all_gather_linear", 3, exact=True)
    wanted = case.wanted()

    def body(group):
        w = case.ws[group.rank]
        (first, second), gathered = case.call(
            group, [plait.pack(w), -w[:5]], keep_gathered=True, activation=[None, "relu"]
        )
        np.testing.assert_array_equal(first, wanted[group.rank])
        np.testing.assert_array_equal(second, np.maximum(-wanted[group.rank][:, :5], 0))
        np.testing.assert_array_equal(gathered, np.concatenate(case.xs))
        np.testing.assert_array_equal(case.call(group, keep_gathered=True)[1], gathered)

    on_ranks(where, body)


@pytest.mark.parametrize("where", [3, 5, "aabb"])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.cpu_only("cuBLASLt chooses its kernel by the batch")
def test_a_rows_bits_do_not_depend_on_its_batch_or_the_thread_count(where, layer, dtype):
    size = size_of(where)
    options = {"grid": (1, size), "gather_inner": True} if layer == LAYERS[3] else None
    case = make_case(layer, size, options, n=300, k=200, dtype=dtype, step=0)

    def body(group):
        random = np.random.default_rng(group.rank)
        row = random.normal(size=200).astype(dtype)
        w = plait.pack(case.ws[group.rank])

        def result_at(position, rows):
            """The row is at that position on every rank. Returns what becomes of it."""
            x = random.normal(size=(rows, 200)).astype(dtype)
            x[position] = row
            counts = np.zeros((size, EXPERTS), np.int64)
            counts[:, 2] = rows
            more = {"counts": counts} if layer in EXPERT_LAYERS else {}
            x = np.tile(x, (size, 1)) if layer == "linear_combine" else x
            result = getattr(group, layer)(x, w, out_dtype="float32", **case.options | more)
            if "scatter" in layer:
                counts = [len(part) for part in np.array_split(x, size)]
                result = group.all_gather(result, counts=counts)
            return result[position::rows].tobytes()

        alone = result_at(0, 1)
        plait.set_num_threads(1 + 2 * (group.rank == 1))
        assert result_at(700, 701) == alone
        plait.set_num_threads(1)
        for position in range(0, 64, 1 if where == 3 else 9):
            assert result_at(position, 64) == alone
        return alone

    results = on_ranks(where, body)
    assert layer != "linear_all_reduce" or len(set(results)) == 1


def test_leading_dimensions_and_strides():
    x = np.random.default_rng(0).integers(-3, 3, (2, 3, 4, 20)).astype(np.float32)
    w = np.random.default_rng(1).integers(-3, 3, (2, 6, 10)).astype(np.float32)
    wanted = sum(x[r][..., ::2] @ w[r].T for r in range(2))

    def body(group):
        own = x[group.rank][..., ::2], w[group.rank]
        out = np.zeros((3, 4, 12), np.float32)
        group.linear_all_reduce(*own, out=out[..., ::2])
        np.testing.assert_array_equal(out[..., ::2], wanted)
        assert not out[..., 1::2].any()
        part = np.split(wanted.reshape(12, 6), 2)[group.rank]
        np.testing.assert_array_equal(group.linear_reduce_scatter(*own), part)

    plait.spawn(2, body)


@pytest.mark.parametrize("where", [3, "aab"])
@pytest.mark.parametrize("layer", LAYERS)
def test_new_sizes_and_counts_need_no_new_proof(where, layer):
    cases = [make_case(layer, 3, rows=rows, n=300) for rows in (1, 2, 7, 64, 300)]

    def body(group):
        proofs = set()
        for case in cases:
            case.call(group)
            proofs.add(group.proof_count)
        assert len(proofs) == 1 and proofs != {0}

    on_ranks(where, body)
