"""Bad input to the operations on one rank names its cause, and nothing is written."""

import numpy as np
import plait
import pytest
from numpy.lib.stride_tricks import as_strided
from ranks import finish, python_command

pytestmark = pytest.mark.usefixtures("device")


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


X, W, Q = ones(4, 8), ones(6, 8), ones(6, 8, dtype=np.int8)
X8, EXPERTS = ones(4, 8, dtype=np.int8), ones(3, 6, 8)
HUGE = as_strided(ones(1), (2**40, 1), (0, 0))
LONG = ones(1, 131_072, dtype=np.int8)

# Each is given an `out` of [4, 6].
WRITERS = [
    (lambda o: plait.linear(X, ones(6, 9), out=o), r"linear: x has shape \[4, 8\].*\[6, 9\]"),
    (lambda o: plait.linear(X, EXPERTS, out=o), r"w must be \[N, K\], not \[3, 6, 8\]"),
    (lambda o: plait.linear(X.astype(np.float64), W, out=o), "x must be .*not float64"),
    (lambda o: plait.linear(X, Q, out=o), "w is int8 and so needs its scale"),
    (lambda o: plait.linear(X, "w", out=o), "linear: w"),
    (lambda o: plait.linear(X, W, bias=ones(5), out=o), r"bias has shape \[5\].*\[6\]"),
    (lambda o: plait.linear(X, W, bias=ones(6, dtype=np.int32), out=o), "int32 bias needs int8 x"),
    (lambda o: plait.linear(X, W, residual=ones(6), out=o), r"residual has shape \[6\]"),
    (lambda o: plait.linear(X, W, activation="tanh", out=o), "tanh.*relu"),
    (lambda o: plait.linear(X, ones(13, 8), activation="swiglu", out=o), "even number.*13"),
    (lambda o: plait.linear(X, plait.pack(ones(12, 8)), activation="geglu", out=o), "gated=True"),
    (lambda o: plait.linear(X, plait.pack(W, gated=True), out=o), "gated=False"),
    (lambda o: plait.linear(X, W, out_dtype="float16", out=o), "out is float32.*float16"),
    (lambda o: plait.linear(X[:3], W, out=o), r"out is float32 \[4, 6\].*\[3, 6\]"),
    (lambda o: plait.linear(X, W, out=read_only(o)), "out is read-only"),
    (lambda o: plait.linear(X, W, out=as_strided(o, (4, 6), (4, 4))), "overlap each other"),
    (lambda o: plait.linear(o, ones(6, 6), out=o), "out overlaps x"),
    (lambda o: plait.linear(ones(4, 4), o.T, out=o), "out overlaps w"),
    (lambda o: plait.linear(X, W, bias=o[1], out=o), "out overlaps bias"),
    (lambda o: plait.linear(X, W, residual=o[::-1], out=o), "out overlaps residual"),
    (lambda o: plait.linear(X, W, x_scale=1.0, out=o), "x_scale is for int8 x"),
    (lambda o: plait.linear(X8, W, x_scale=1.0, out=o), "int8 x needs int8 or int4 weights"),
    (lambda o: plait.linear(X8, plait.pack(Q, scale=1), out=o), "needs x_scale"),
    (lambda o: plait.linear(X8, plait.pack(Q, scale=1), x_scale=ones(3), out=o), r"\[3\].*4 rows"),
    (lambda o: plait.grouped_linear(X, EXPERTS, [5, -1, 0], out=o), r"counts\[0\] is 5"),
    (lambda o: plait.grouped_linear(X, EXPERTS, [3, -1, 2], out=o), r"counts\[1\] is -1"),
    (lambda o: plait.grouped_linear(X, EXPERTS, [1, 2**63 - 1, 0], out=o), "past x's 4 rows"),
    (lambda o: plait.grouped_linear(X, EXPERTS, [1, 1, 1], out=o), "cover 3 rows but x has 4"),
    (lambda o: plait.grouped_linear(X, EXPERTS, [2, 2], out=o), "2 values.*3 experts"),
    (lambda o: plait.grouped_linear(X, EXPERTS, [1.5, 2.5, 0], out=o), "counts"),
    (lambda o: plait.grouped_linear(X, EXPERTS, ends=[3, 2, 4], out=o), r"ends\[1\] is 2"),
    (lambda o: plait.grouped_linear(X, EXPERTS, out=o), "counts or ends, not neither"),
    (lambda o: plait.matmul(X, W, out=o), r"a has shape \[4, 8\] and b has \[6, 8\]"),
    (lambda o: plait.matmul(X, Q.T, out=o), "a is float32 and b is int8"),
    (lambda o: plait.matmul(o, ones(6, 6), out=o), "out overlaps a"),
    (lambda o: plait.grouped_matmul([X, X], [W.T, W], out=[o, o + 1]), r"\(pair 1\)"),
    (lambda o: plait.grouped_matmul([X, X], [W.T, W.T], out=[o, o]), r"out\[1\] overlaps out\[0\]"),
    (lambda o: plait.grouped_matmul([X, X], [W.T], out=[o]), "2 matrices but b has 1"),
    (lambda o: plait.addr(ones(4), ones(4), ones(6), out=o), r"\[4\].*broadcast to \[4, 6\]"),
    (lambda o: plait.addr(o, ones(4, 1), ones(6), out=o), "must be vectors"),
    (lambda o: plait.addr(o, ones(4, dtype=np.float64), ones(6), out=o), "one dtype"),
    (lambda o: plait.addr(o[0], ones(4), ones(6), out=o), "out overlaps x"),
    (lambda o: plait.addr(o, ones(4), o[0], out=o), "out overlaps v"),
]

OTHERS = [
    (lambda: plait.matmul(LONG, LONG.T), "K = 131072 could overflow"),
    (lambda: plait.linear(LONG, plait.pack(LONG, scale=1), x_scale=1), "could overflow"),
    (lambda: plait.linear(HUGE, HUGE), "overflows"),
    (lambda: plait.linear(HUGE, ones(2**18, 1)), "could not allocate"),
    (lambda: plait.addr(Q, Q[:, 0], Q[0], beta=0.5), "beta must be an integer.*0.5"),
    (lambda: plait.pack(ones(8)), r"\[N, K\] or \[L, N, K\], not \[8\]"),
    (lambda: plait.pack(W.astype(np.float64)), "not float64"),
    (lambda: plait.pack(W, scale=1), "see quantize"),
    (lambda: plait.pack(Q), "needs a scale"),
    (lambda: plait.pack(Q, scale=ones(5)), r"scale has shape \[5\]"),
    (lambda: plait.pack(Q, scale=ones(6, 2), group_size=3), r"\[6, 2\].*\[6, 3\]"),
    (lambda: plait.pack(Q, scale=1, offset=np.nan), "offset must be finite"),
    (lambda: plait.pack(Q * 8, scale=1, bits=4), "-8 to 7.*holds 8"),
    (lambda: plait.pack(Q, scale=1, bits=3), "bits must be 8, or 4"),
    (lambda: plait.pack(W, layout=plait.Layout.named("zN", (6, 8), "float32")), "48 elements.*128"),
    (lambda: plait.quantize(W, "int3"), "int8, int4 or fp8, not 'int3'"),
    (lambda: plait.quantize(W, "int4", 0), "group_size must be positive, not 0"),
    (lambda: plait.quantize(W, "fp8", activations="int8"), "need int8 or int4 weights"),
    (lambda: plait.quantize(np.vstack([W, W[0] * np.inf]), "int8"), "not finite, in row 6"),
    (lambda: plait.quantize(EXPERTS * np.nan, "int4", 4), "not finite, in row 0 of expert 0"),
    (lambda: plait.Layout((4,), [[(3, 1)]]), "cover 3 indices"),
    (lambda: plait.Layout.named("row_major", (2**40, 2**40)), "overflows"),
    (lambda: plait.Layout.named("zN", (6, 8)), "needs a dtype"),
    (lambda: plait.reorder(X, *(plait.Layout((n,), [[(n, 1)]]) for n in (3, 4))), r"\[3\].*\[4\]"),
    (lambda: plait.reorder(X, *(plait.Layout((3,), [[(3, s)]]) for s in (1, 0))), "overlap"),
    (lambda: plait.infer_shape("matmul", (2, 3), (4, 5)), r"\[2, 3\].*\[4, 5\]"),
    (lambda: plait.kernels(kind="conv"), "conv.*linear"),
    (lambda: plait.set_num_threads(0), "not 0"),
]


@pytest.mark.parametrize(("call", "message"), WRITERS, ids=[message for _, message in WRITERS])
def test_refused_before_writing(call, message):
    out = np.full((4, 6), 7, np.float32)
    with pytest.raises(plait.Error, match=message):
        call(out)
    assert (out == 7).all()


@pytest.mark.parametrize(("call", "message"), OTHERS, ids=[message for _, message in OTHERS])
def test_refused(call, message):
    with pytest.raises(plait.Error, match=message):
        call()


@pytest.mark.cpu_only("it is about NumPy")
def test_numpy_has_no_bfloat16_until_ml_dtypes_is_imported():
    script = "plait.linear(np.ones((1, 1), 'f'), np.ones((1, 1), 'f'), out_dtype='bfloat16')"
    assert "plait.Error: linear: NumPy has no bfloat16" in finish(python_command(script)).stderr
