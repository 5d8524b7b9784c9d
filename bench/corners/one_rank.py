"""The operations on one rank, beside PyTorch."""

from collections.abc import Iterator
from functools import partial

import plait
import plait.torch
import torch
from cases import Case, Draw, name_of, tensor
from torch.nn import functional

INTERFACES = ("NumPy", "torch", "plait.torch")
FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def products(draw: Draw, dtype: torch.dtype) -> Iterator[Case]:
    m, n, k = draw.rows(), draw.side() // 2 * 2, draw.side()
    x, w, bias = tensor(dtype, m, k), tensor(dtype, n, k), tensor(dtype, n)
    spaced, b = tensor(dtype, m, 2 * k)[:, ::2], w.T.contiguous()
    packed, gated, given = plait.pack(w), plait.pack(w, gated=True), draw.given

    def case(name: str, own: object, peer: object) -> Case:
        return Case(f"{name}, {name_of(dtype)} {m}x{n}x{k}", own, peer, "PyTorch")

    def swiglu() -> torch.Tensor:
        gate, up = functional.linear(x, w).chunk(2, 1)
        return functional.silu(gate) * up

    yield case("linear", partial(plait.linear, given(x), packed), partial(functional.linear, x, w))
    yield case(
        "linear, plain weight",
        partial(plait.linear, given(x), given(w)),
        partial(functional.linear, x, w),
    )
    yield case(
        "linear, strided x",
        partial(plait.linear, given(spaced), packed),
        partial(functional.linear, spaced, w),
    )
    yield case(
        "linear, bias and gelu",
        partial(plait.linear, given(x), packed, given(bias), "gelu"),
        lambda: functional.gelu(functional.linear(x, w, bias)),
    )
    yield case(
        "linear, swiglu", partial(plait.linear, given(x), gated, activation="swiglu"), swiglu
    )
    yield case("matmul", partial(plait.matmul, given(x), given(b)), partial(torch.mm, x, b))
    turned = x.T.contiguous().T
    yield case(
        "matmul, column-major",
        partial(plait.matmul, given(turned), given(w.T)),
        partial(torch.mm, turned, w.T),
    )

    experts, counts = tensor(dtype, 4, n, k), [m // 2, 0, 1, m - m // 2 - 1]
    parts, matrices = x.split(counts), [expert.T for expert in experts]

    def each_product() -> list[torch.Tensor]:
        return list(map(torch.mm, parts, matrices))

    yield case(
        "grouped_linear",
        partial(plait.grouped_linear, given(x), plait.pack(experts), counts),
        lambda: torch.cat(each_product()),
    )
    yield case(
        "grouped_matmul",
        partial(plait.grouped_matmul, list(map(given, parts)), list(map(given, matrices))),
        each_product,
    )


def quantised(draw: Draw) -> Iterator[Case]:
    m, n, k = draw.rows(), draw.side(), draw.side()
    x, w = tensor(torch.float32, m, k), torch.randn(n, k)
    for kind, group_size, activations in [
        ("int8", None, "int8"),
        ("int4", 32, None),
        ("int4", 32, "int8"),
        ("fp8", None, None),
    ]:
        name = f"{kind}, groups of {group_size}, {activations or 'float'} x, {m}x{n}x{k}"
        packed = plait.quantize(w, kind, group_size, activations)
        plain = torch.from_numpy(packed.dequantize())
        yield Case(
            f"linear, {name}",
            partial(plait.linear, draw.given(x), packed),
            partial(functional.linear, x, plain),
            "PyTorch, fp32",
        )
        quantize = partial(plait.quantize, draw.given(w), kind, group_size, activations)
        yield Case(
            f"quantize, {name}",
            quantize,
            lambda: (w / w.abs().amax(1, True)).round().char(),
            "PyTorch, int8",
            False,
        )
    a, b = tensor(torch.int8, m, k), tensor(torch.int8, k, n)
    yield Case(
        f"matmul, int8 {m}x{n}x{k}",
        partial(plait.matmul, draw.given(a), draw.given(b)),
        partial(torch._int_mm, a, b),
        "PyTorch",
    )


def moves(draw: Draw, dtype: torch.dtype) -> Iterator[Case]:
    m, n, given = draw.rows() * 4, draw.side(), draw.given
    x, u, v = tensor(dtype, m, n), tensor(dtype, m), tensor(dtype, n)
    turned, label = x.T.contiguous().T, f"{name_of(dtype)} {m}x{n}"
    for name, first in [("addr", x), ("addr, column-major", turned), ("addr, broadcast", v)]:
        yield Case(
            f"{name}, {label}",
            partial(plait.addr, given(first), given(u), given(v)),
            partial(torch.addr, first, u, v),
            "PyTorch",
        )
    layouts = [plait.Layout.named(name, (m, n)) for name in ("row_major", "column_major")]
    yield Case(
        f"reorder, {label}",
        partial(plait.reorder, given(x.ravel()), *layouts),
        lambda: x.T.contiguous().ravel(),
        "PyTorch",
    )
    if dtype not in FLOATS:
        return
    yield Case(
        f"pack, {label}", partial(plait.pack, given(x)), x.T.contiguous, "a transpose", False
    )
    yield Case(
        f"pack, column-major, {label}",
        partial(plait.pack, given(turned)),
        x.T.contiguous,
        "a transpose",
        False,
    )
    yield Case(
        f"shard, {label}",
        partial(plait.shard, given(x), "columns", 1, 2),
        lambda: x[:, (n + 1) // 2 :].contiguous(),
        "PyTorch",
    )
    choices, weights = torch.randint(0, 8, (m, 2)), tensor(dtype, m, 2)
    rows, _, positions = plait.sort_by_expert(x, choices, 8)
    sort = partial(plait.sort_by_expert, given(x), given(choices), 8)
    yield Case(
        f"sort_by_expert, {label}",
        lambda: sort()[0],
        lambda: x.index_select(0, choices.ravel().argsort(stable=True) // 2),
        "PyTorch",
    )
    yield Case(
        f"unsort, {label}",
        partial(plait.unsort, given(rows), given(positions), given(weights)),
        lambda: (rows[positions] * weights[..., None]).sum(1),
        "PyTorch",
    )


def operations(draw: Draw) -> Iterator[Case]:
    for dtype in FLOATS:
        yield from products(draw, dtype)
    yield from quantised(draw)
    for dtype in (*FLOATS, torch.float64, torch.int8, torch.int64, torch.bool):
        yield from moves(draw, dtype)


def modules(draw: Draw) -> Iterator[Case]:
    for dtype in FLOATS:
        m, n, k = draw.rows(), draw.side(), draw.side()
        label = f"{name_of(dtype)} {m}x{n}x{k}"
        x, stock = tensor(dtype, m, k), torch.nn.Linear(k, n, dtype=dtype)
        yield Case(
            f"Linear, {label}",
            partial(plait.torch.Linear(stock), x),
            partial(stock, x),
            "nn.Linear",
        )


def cases(draw: Draw) -> Iterator[Case]:
    return modules(draw) if draw.interface == "plait.torch" else operations(draw)
