"""Each route of a product on a GPU. The values are small integers, so that no sum is rounded."""

import ml_dtypes
import numpy as np
import plait
import pytest
from gpu_arrays import to_gpu

pytestmark = pytest.mark.cuda
BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
# M, N and K: ones that the libraries take as they are, and ones that are padded.
SIZES = [(130, 272, 64), (5, 22, 37)]


def values(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def powers(*shape):
    return 2 ** (values(*shape) % 3 - 1)


def wide(array):
    return array.astype(np.float64)


def assert_same(result, wanted, dtype):
    np.testing.assert_array_equal(result.read(), wanted.astype(dtype), strict=True)


def kernels_for(x, w, **options):
    """The catalog's kernels for this call, but for the grouped ones. Each must give its result."""
    wanted = plait.linear(x, w, **options).read()
    able = [k for k in plait.kernels(device="cuda") if k.can_run(x, w, **options)]
    for kernel in able:
        np.testing.assert_array_equal(kernel.run(x, w, **options).read(), wanted)
    names = {kernel.description.name.removeprefix("linear.") for kernel in able}
    return {name for name in names if not name.startswith("grouped")}


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float16])
def test_cublaslt_adds_the_bias_and_the_residual_itself(dtype):
    x, w, bias, residual = (values(*s, dtype=dtype) for s in [(9, 32), (24, 32), (24,), (9, 24)])
    wanted = wide(x) @ wide(w).T + wide(bias) + wide(residual)
    x, w, options = to_gpu(x), to_gpu(w), {"bias": to_gpu(bias), "residual": to_gpu(residual)}
    dense = f"cublaslt.{np.dtype(dtype)}"
    assert kernels_for(x, w, **options) == {dense}
    assert kernels_for(x, w, activation="relu") == {dense, "epilogue"}
    assert_same(plait.linear(x, w, **options, out=options["residual"]), wanted, dtype)


@pytest.mark.parametrize(("m", "n", "k"), SIZES)
@pytest.mark.parametrize("out_dtype", [BF16, np.float32])
@pytest.mark.parametrize("per_row", [False, True])
def test_int8_with_row_and_channel_scales(m, n, k, out_dtype, per_row):
    x, q, bias = values(m, k, dtype=np.int8), values(n, k, dtype=np.int8), values(n, dtype=BF16)
    of_rows, of_columns = powers(m, 1) if per_row else 0.5, powers(n)
    wanted = wide(x) @ wide(q).T * of_rows * of_columns + wide(bias)
    x, w = to_gpu(x), plait.pack(to_gpu(q), scale=to_gpu(of_columns))
    x_scale = to_gpu(of_rows.astype(np.float16)) if per_row else of_rows
    options = {"bias": to_gpu(bias), "x_scale": x_scale, "out_dtype": out_dtype}
    assert_same(plait.linear(x, w, **options), wanted, out_dtype)
    is_fused = out_dtype == BF16 and n % 16 == 0
    names = {"cutlass.int8_scaled"} if is_fused else {"cublaslt.int8", "epilogue"}
    assert kernels_for(x, w, **options) == names


@pytest.mark.parametrize(("m", "n", "k"), SIZES)
def test_fp8_times_fp8(m, n, k):
    x, q, of_rows, of_columns = values(m, k), values(n, k), powers(m, 1), powers(n)
    w = plait.pack(to_gpu(q.astype(FP8)), scale=to_gpu(of_columns))
    rows, x_scale = to_gpu(x.astype(FP8)), to_gpu(of_rows)
    assert_same(plait.linear(rows, w, x_scale=x_scale), x @ q.T * of_rows * of_columns, np.float32)
    assert kernels_for(rows, w, x_scale=x_scale) == {"cublaslt.fp8", "epilogue"}


@pytest.mark.parametrize(("m", "n", "k"), SIZES)
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("group_size", [None, 12])
@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize("form", ["floats", "int8", "quantised"])
def test_quantised_weights_match_the_cpu(m, n, k, bits, group_size, has_offsets, form):
    factors = (n, -(-k // group_size)) if group_size else (n,)
    x = values(m, k, dtype=np.int8 if form == "int8" else np.float16)
    x[:, ::12] = 127  # so that quantising it changes nothing

    def run(place):
        w = plait.pack(
            place(values(n, k, dtype=np.int8)),
            scale=place(powers(*factors)),
            offset=place(values(*factors)) if has_offsets else None,
            group_size=group_size,
            bits=bits,
            activations="int8" if form == "quantised" else None,
        )
        x_scale = place(powers(m)) if form == "int8" else None
        return w.dequantize(), plait.linear(place(x), w, x_scale=x_scale, out_dtype="float32")

    (weights, wanted), (unpacked, result) = run(np.asarray), run(to_gpu)
    np.testing.assert_array_equal(unpacked, weights)
    assert_same(result, wanted, np.float32)


@pytest.mark.parametrize("group_size", [None, 32])
def test_rows_are_quantised_as_on_the_cpu(group_size):
    x, w = np.random.default_rng(0).standard_normal((2, 7, 300), np.float32)
    x[2], x[3, 5] = 0, np.inf
    wanted = plait.linear(x, plait.quantize(w, "int8", group_size, "int8"))
    result = plait.linear(to_gpu(x), plait.quantize(to_gpu(w), "int8", group_size, "int8")).read()
    assert np.isnan(wanted[3]).all()
    # One step of one quantised value would be a hundred times this.
    np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("n", "k"), [(272, 64), (22, 37)])
@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32])
@pytest.mark.parametrize("with_bias", [False, True])
def test_counts_and_ends_may_lie_on_the_gpu(n, k, dtype, with_bias):
    counts = np.r_[0, 131, np.arange(68) % 3]
    x, w, bias = values(counts.sum(), k), values(70, n, k), values(70, n) * with_bias
    expert = np.repeat(np.arange(70), counts)
    wanted = np.einsum("mk,mnk->mn", x, w[expert]) + bias[expert]
    x, w = to_gpu(x.astype(dtype)), to_gpu(w.astype(dtype))
    for rows in [
        {"counts": counts},
        {"counts": to_gpu(counts)},
        {"ends": to_gpu(counts.cumsum().astype(np.int32))},
    ]:
        result = plait.grouped_linear(x, w, bias=to_gpu(bias) if with_bias else None, **rows)
        assert_same(result, wanted, dtype)


def test_bad_counts_on_the_gpu_stay_within_the_arrays():
    x, w = values(6, 8, dtype=BF16), values(3, 8, 8, dtype=BF16)
    result = plait.grouped_linear(to_gpu(x), to_gpu(w), to_gpu(np.array([-5, 2**62, 7])))
    assert_same(result, wide(x) @ wide(w[1]).T, BF16)


@pytest.mark.parametrize("dtype", [BF16, np.float16])
def test_addr_rounds_once_and_ignores_x_at_beta_0(dtype):
    x, u, v = (np.random.default_rng(0).normal(size=s).astype(dtype) for s in [(9, 70), 9, 70])
    x[0] = np.nan
    for beta in (0, 0.3):
        result = plait.addr(to_gpu(x), to_gpu(u), to_gpu(v), beta, 1.7).read()
        np.testing.assert_array_equal(wide(result), wide(plait.addr(x, u, v, beta, 1.7)))


X = values(4, 8)
ROWS = plait.Layout.named("row_major", (4, 8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: plait.linear(x, X), "w is on the CPU, but the call's first array is on GPU 0"),
        (lambda x: plait.linear(X, plait.pack(x)), "w is on GPU 0, but .* on the CPU"),
        (lambda x: plait.linear(x, x, X[:, 0]), "bias is on the CPU"),
        (lambda x: plait.linear(X, X, residual=x), "residual is on GPU 0"),
        (lambda x: plait.linear(X, np.eye(8, dtype="f"), out=x), "out is on GPU 0"),
        (lambda x: plait.matmul(x, X.T), "b is on the CPU"),
        (lambda x: plait.grouped_matmul([X, x], [X.T, x]), r"a is on GPU 0.*\(pair 1\)"),
        (
            lambda x: plait.grouped_linear(x, to_gpu(X[None]), x),
            r"int32 or int64 \[1\], not float32",
        ),
        (lambda x: plait.addr(x, X[:, 0], X[0]), "u is on the CPU"),
        (lambda x: plait.addr(X, X[:, 0], X[0], out=x), "out is on GPU 0"),
        (lambda x: plait.pack(X.astype(np.int8), scale=to_gpu(X[:, 0])), "scale is on GPU 0"),
        (lambda x: plait.reorder(x, ROWS, ROWS), "x is on GPU 0, and reorder takes only"),
        (lambda x: plait.sort_by_expert(x, np.zeros(4, int), 1), "x is on GPU 0"),
        (lambda x: plait.unsort(X, np.arange(4), to_gpu(X[:, 0])), "weights is on GPU 0"),
        (lambda x: plait.kernels(kind="linear")[0].run(x, x), "x is on GPU 0"),
    ],
)
def test_an_array_on_the_wrong_device_is_named(call, message):
    with pytest.raises(plait.Error, match=message):
        call(to_gpu(X))
