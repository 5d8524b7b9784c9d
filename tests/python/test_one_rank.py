"""The operations on one rank, against PyTorch and NumPy in float64."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import plait
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.usefixtures("device")

seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)
FLOATS = st.sampled_from([torch.float32, torch.bfloat16, torch.float16])
SEEDS = st.integers(0, 2**16)
ACTIVATIONS = {
    None: lambda y: y,
    "relu": F.relu,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda y: F.gelu(y, approximate="tanh"),
}
GATES = {"swiglu": F.silu, "geglu": F.gelu}


def sum_error(x, w):
    """The most that fp32 can lose in x @ w.T."""
    return x.double().abs() @ w.double().abs().T * (x.shape[-1] + 8) * 2.0**-24


def assert_within(result, expected, error):
    rounding = torch.finfo(result.dtype).eps / 2 + 2.0**-23
    allowed = error + (expected.abs() + error) * rounding + 2.0**-25
    assert result.shape == expected.shape
    assert ((result.double() - expected).abs() <= allowed).all()


def any_strides(matrix, seed):
    return [matrix, matrix.T.contiguous().T, matrix.repeat_interleave(2, 1)[:, ::2]][seed % 3]


@seeded
@given(
    SEEDS,
    st.lists(st.integers(0, 6), max_size=3),
    st.integers(0, 40),
    st.integers(0, 300),
    FLOATS,
    st.sampled_from(["plain", "packed", "int8", "int4", "fp8"]),
    st.sampled_from([*ACTIVATIONS, *GATES]),
)
def test_linear(seed, leading, half, k, dtype, form, activation):
    torch.manual_seed(seed)
    gated = activation in GATES
    x, bias = torch.randn(*leading, k).to(dtype), torch.randn(2 * half)
    w = values = any_strides(torch.randn(2 * half, k).to(dtype) / 4, seed)
    if form == "packed":
        w = plait.pack(w, gated=gated)
    elif form != "plain":
        w = plait.quantize(w, form, [None, 32][seed % 2], gated=gated)
        values = torch.from_numpy(w.dequantize())
    sums = x.double() @ values.double().T + bias
    error = sum_error(x, values) + sums.abs() * 2.0**-20
    if gated:
        gate, up = GATES[activation](sums[..., :half]), sums[..., half:]
        of_gate, of_up = 1.13 * error[..., :half], error[..., half:]
        expected, error = gate * up, of_gate * up.abs() + (gate.abs() + of_gate) * of_up
    else:
        expected, error = ACTIVATIONS[activation](sums), 1.13 * error
    residual = torch.randn(expected.shape).to(dtype)
    result = plait.linear(x, w, bias, activation, residual)
    assert result.dtype == dtype
    assert result.shape == plait.infer_shape("linear", x, w, activation=activation)
    assert_within(result, expected + residual, error)
    assert plait.linear(x, w, bias, activation, residual, out=residual) is residual
    assert torch.equal(residual, result)


@seeded
@given(SEEDS, st.lists(st.integers(0, 12), min_size=1, max_size=9), FLOATS)
def test_grouped_linear(seed, counts, dtype):
    torch.manual_seed(seed)
    x, experts = torch.randn(sum(counts), 70).to(dtype), torch.randn(len(counts), 37, 70).to(dtype)
    packed = plait.pack(experts)
    out = torch.full((len(x), 37), torch.nan, dtype=dtype)
    plait.grouped_linear(x, packed, counts, out=out)
    for rows, w, result in zip(x.split(counts), experts, out.split(counts), strict=True):
        assert_within(result, rows.double() @ w.double().T, sum_error(rows, w))
    assert torch.equal(plait.grouped_linear(x, packed, ends=torch.tensor(counts).cumsum(0)), out)


@seeded
@given(SEEDS, st.lists(st.tuples(*[st.integers(0, 50)] * 3, FLOATS), max_size=5))
def test_matmul_alone_and_grouped(seed, pairs):
    torch.manual_seed(seed)
    list_a = [any_strides(torch.randn(m, k).to(t), seed + k) for m, _, k, t in pairs]
    list_b = [any_strides(torch.randn(k, n).to(t), seed + n) for _, n, k, t in pairs]
    for a, b, result in zip(list_a, list_b, plait.grouped_matmul(list_a, list_b), strict=True):
        assert_within(result, a.double() @ b.double(), sum_error(a, b.T))
        assert torch.equal(plait.matmul(a, b), result)


@pytest.mark.parametrize("m", [1, 33])
def test_int8_is_exact(m):
    values = np.array([127, -128], np.int8)
    rows = np.stack([np.full(64, 127), np.full(64, -128), np.resize(values, 64)]).astype(np.int8)
    for row in rows:
        x = np.tile(row, (m, 1))
        expected = x.astype(np.int64) @ rows.T.astype(np.int64)
        product = plait.matmul(x, rows.T)
        assert product.dtype == np.int32
        np.testing.assert_array_equal(product, expected)
        np.testing.assert_array_equal(
            plait.linear(x, plait.pack(rows, scale=1), x_scale=1), expected
        )


@seeded
@given(
    SEEDS,
    st.sampled_from(["float64", "float32", "int8", "int16", "int32", "int64", "uint8", "bool"]),
    st.sampled_from([(5, 43), (43,), (5, 1), (1, 1), ()]),
    st.sampled_from([0, 1, 3]),
    st.sampled_from([0, 1, 100]),
)
def test_addr_matches_torch(seed, name, shape, beta, alpha):
    torch.manual_seed(seed)
    dtype = getattr(torch, name)
    x, u, v = (torch.randint(-3, 4, size).mul(41).to(dtype) for size in (shape, (5,), (43,)))
    if dtype == torch.bool:
        beta, alpha = bool(beta), bool(alpha)
    expected = torch.addr(x, u, v, beta=beta, alpha=alpha)
    assert torch.equal(plait.addr(x, u, v, beta, alpha), expected)
    if shape == (5, 43):
        turned = plait.addr(x.T.contiguous().T, u, v, beta, alpha)
        assert torch.equal(turned, expected)
        assert turned.stride() == (1, 5)
        assert torch.equal(plait.addr(x, u, v, beta, alpha, out=x), expected)


def blocked(matrix, p, q, order):
    """Axes 0 and 2 count the blocks, and 1 and 3 run inside one."""
    padded = np.pad(matrix, [(0, -len(matrix) % p), (0, -matrix.shape[1] % q)])
    return padded.reshape(len(padded) // p, p, -1, q).transpose(order).ravel()


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_named_layouts_of_matrices(dtype):
    matrix = (np.arange(37 * 45) % 127 + 1).reshape(37, 45).astype(dtype)
    c = 32 // matrix.itemsize
    plain = plait.Layout.named("row_major", matrix.shape)
    for name, options, expected in [
        ("column_major", {}, matrix.T.ravel()),
        ("row_major", {"stride": 50}, np.pad(matrix, [(0, 0), (0, 5)]).ravel()[:-5]),
        ("zN", {"dtype": dtype}, blocked(matrix, 16, c, (2, 0, 1, 3))),
        ("zZ", {"dtype": dtype}, blocked(matrix, 16, c, (0, 2, 1, 3))),
        ("nZ", {"dtype": dtype}, blocked(matrix, c, 16, (0, 2, 3, 1))),
        ("nN", {"dtype": dtype}, blocked(matrix, c, 16, (2, 0, 3, 1))),
        ("padded_row_major", {"block": (3, 7)}, blocked(matrix, 3, 7, (0, 2, 1, 3))),
        ("padded_column_major", {"block": (3, 7)}, blocked(matrix, 3, 7, (2, 0, 3, 1))),
    ]:
        layout = plait.Layout.named(name, matrix.shape, **options)
        np.testing.assert_array_equal(plait.reorder(matrix, plain, layout), expected, name)
        packed = plait.pack(expected, layout=layout, scale=1 if dtype == np.int8 else None)
        np.testing.assert_array_equal(packed.dequantize(), matrix, name)


def test_named_layouts_of_convolutions():
    x = np.arange(1, 1 + 18 * 11 * 2 * 3 * 4, dtype=np.float32).reshape(18, 11, 2, 3, 4)
    plain = plait.Layout(x.shape, [[(n, s // 4)] for n, s in zip(x.shape, x.strides, strict=True)])
    split = np.pad(x, [(0, 14), (0, 5), (0, 0), (0, 0), (0, 0)]).reshape(32, 2, 8, 2, 3, 4)
    for name, expected in [
        ("NDC1HWC0", split[:18].transpose(0, 3, 1, 4, 5, 2)),
        ("KDC1KHKWN1N0C0", split.transpose(3, 1, 4, 5, 0, 2)),
    ]:
        layout = plait.Layout.named(name, x.shape, np.float32)
        np.testing.assert_array_equal(plait.reorder(x, plain, layout), expected.ravel())
        np.testing.assert_array_equal(plait.reorder(expected, layout, plain), x.ravel())


@pytest.mark.cpu_only("each device has its own catalog")
def test_catalog_filters_and_runs():
    random = np.random.default_rng(0)
    x = random.standard_normal((20, 64), np.float32)
    w = plait.quantize(random.standard_normal((30, 64), np.float32), "int4", 32)
    able = [kernel for kernel in plait.kernels() if kernel.can_run(x, w)]
    assert able
    listed = plait.kernels(kind="linear", dtype="int4", layout="packed")
    assert {kernel.description.weights for kernel in listed} == {"int4"}
    for kernel in able:
        assert kernel.description.name in [other.description.name for other in listed]
        prepared = kernel.prepare(x, w, activation="relu")
        assert prepared.workspace_size == kernel.workspace_size(x, w) > 0
        x += 1
        np.testing.assert_array_equal(prepared.run(), plait.linear(x, w, activation="relu"))
    (variant,) = (k for k in plait.kernels(kind="addr") if k.can_run(x, x[:, 0], x[0], beta=0))
    assert variant.description.name == "addr.float32.beta0"
    with pytest.raises(plait.Error, match="cannot run a call"):
        variant.run(x, x[:, 0], x[0])


def big_product():
    return plait.matmul(np.ones((200, 300), np.float32), np.ones((300, 200), np.float32)).min()


def test_threads_may_call_at_once():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: big_product(), range(12))) == [300] * 12


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.cpu_only("CUDA does not survive a fork")
def test_a_forked_child_can_use_threads():
    before = plait.num_threads()
    plait.set_num_threads(2)
    big_product()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(big_product)
        plait.set_num_threads(before)
        assert result.get(30) == 300
