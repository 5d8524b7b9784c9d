"""The tables of compare.py, printed as Markdown."""

import functools
from argparse import Namespace
from typing import Any

import numpy as np
import plait
import torch
from contenders import ROWS, Entry
from plait._core.kernels import _measure_limits
from timing import COLD_BYTES, Contender, race, rotating

BATCHES = (1, 4, 16, 64, 512)
torch.manual_seed(0)


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles: str) -> None:
    print()
    line(*titles)
    line(*["---"] * len(titles))


def check(name: str, result: Any, expected: torch.Tensor, tolerance: float) -> None:
    error = (torch.as_tensor(result).double() - expected).abs().max()
    if not error <= tolerance * expected.square().mean().sqrt():
        raise SystemExit(f"{name} is wrong by {error:.3g}")


def limits_of(arguments: Namespace) -> dict[str, float]:
    limits = _measure_limits(arguments.threads)
    rates = ", ".join(f"{name} {rate / 1e9:.1f}" for name, rate in limits.items())
    print(f"\n{plait.instruction_set()}, {arguments.threads} thread(s); limits in G/s: {rates}")
    return limits


def checked(entry: Entry, m: int) -> Contender:
    x = torch.randn(m, entry.values.shape[1])
    if not entry.x_dtype.is_floating_point:
        x = (x * 30).clamp(-128, 127) + (128 if entry.x_dtype == torch.uint8 else 0)
    x = x.to(entry.x_dtype)
    run = rotating(entry.weights, functools.partial(entry.call, x))
    some_rows, some_columns = slice(None, None, -(-m // 8)), slice(None, None, 13)
    expected = x[some_rows].double() @ entry.values[some_columns].double().T
    check(entry.name, run()[some_rows, some_columns], expected, entry.tolerance)
    return Contender(entry.name, run)


def linear(arguments: Namespace) -> None:
    limits_of(arguments)
    heading("weights", "M", "Plait, GOP/s", "best peer", "ratio", "of limit", "target", "reached")
    w = torch.randn(arguments.n, arguments.k)
    for name in arguments.weights or ROWS:
        row = ROWS[name]
        ours = row.entry(w)
        # Anew for each row, as memory's rate drifts on a shared host.
        limits = _measure_limits(arguments.threads)
        for m in arguments.m or BATCHES:
            own, *peers = everyone = [checked(entry, m) for entry in (ours, *row.peers(w, m))]
            race(everyone, arguments.seconds)
            work = 2 * m * w.numel()
            best = min(peers, key=lambda peer: peer.median)
            limit = max(work / limits[row.arithmetic], ours.weights[0].nbytes / limits["read"])
            ratio = float(np.interp(np.log(m), np.log(BATCHES), row.ratios))
            share = 0.85 if row.arithmetic == "int8" else 0.92
            is_capped = best.median / ratio < limit / share
            line(
                name,
                m,
                f"{work / own.median / 1e9:.1f} ±{own.spread / 2:.0%}",
                f"{work / best.median / 1e9:.1f} {best.name}",
                f"{best.median / own.median:.2f}",
                f"{limit / own.median:.0%}",
                f"{share:.0%}" if is_capped else f"{ratio:.2f}×",
                f"{max(best.median / ratio, limit / share) / own.median:.0%}",
            )


def matmul(arguments: Namespace) -> None:
    heading("size", "b", "Plait, GFLOP/s", "PyTorch", "OpenBLAS", "ratio to the best")
    for size in arguments.m or (64, 100, 128, 256, 512, 1000, 1024, 2048, 4096):
        a, square, out = torch.randn(size, size), torch.randn(size, size), torch.empty(size, size)
        for order, b in (("row-major", square), ("column-major", square.T)):
            arrays = a.numpy(), b.numpy()
            everyone = [
                Contender("Plait", functools.partial(plait.matmul, *arrays, out=out.numpy())),
                Contender("PyTorch", functools.partial(torch.mm, a, b, out=out)),
                Contender("OpenBLAS", functools.partial(np.matmul, *arrays, out=out.numpy())),
            ]
            for contender in everyone:
                out.zero_()
                check(contender.name, contender.run()[::29], a[::29].double() @ b.double(), 1e-4)
            # OpenBLAS has a pool of threads of its own.
            race(everyone, arguments.seconds, pause=0.05 * (arguments.threads > 1))
            own, *peers = (contender.median for contender in everyone)
            rates = (f"{2 * size**3 / seconds / 1e9:.1f}" for seconds in (own, *peers))
            line(size, order, *rates, f"{min(peers) / own:.2f}")


def grouped(arguments: Namespace) -> None:
    limits = limits_of(arguments)
    experts = torch.randn(64, 1024, 2048, dtype=torch.bfloat16)
    random = np.random.default_rng(0)
    counts = random.multinomial(256, random.dirichlet(np.ones(64))).tolist()
    x = torch.randn(256, 2048, dtype=torch.bfloat16)
    ends = torch.tensor(counts).cumsum(0).int()
    packed = plait.pack(experts)
    own, peer = everyone = [
        Contender("Plait", lambda: plait.grouped_linear(x, packed, counts)),
        Contender("torch", lambda: torch._grouped_mm(x, experts.transpose(1, 2), ends)),
    ]
    expected = torch.cat(
        [rows.float() @ w.float().T for rows, w in zip(x.split(counts), experts, strict=True)]
    )
    for contender in everyone:
        check(contender.name, contender.run(), expected.double(), 0.05)
    race(everyone, arguments.seconds)
    size = experts[0].numel()
    limit = sum(max(2 * m * size / limits["float"], 2 * size / limits["read"]) for m in counts if m)
    heading("grouped_linear, ms", "torch._grouped_mm", "ratio", "of limit")
    line(
        f"{own.median * 1e3:.1f} ±{own.spread / 2:.0%}",
        f"{peer.median * 1e3:.1f}",
        f"{peer.median / own.median:.2f}",
        f"{limit / own.median:.0%}",
    )


def addr(arguments: Namespace) -> None:
    heading("dtype", "beta", "Plait, GB/s", "torch", "scaling in place", "of scaling")
    memory = torch.empty(COLD_BYTES // 2, dtype=torch.uint8)
    other = torch.randn(COLD_BYTES // 8)
    for name in (
        "float64",
        "float32",
        "float16",
        "bfloat16",
        "int64",
        "int32",
        "int16",
        "int8",
        "uint8",
        "bool",
    ):
        dtype = getattr(torch, name)
        x = memory.view(dtype).view(-1, 4096)
        u, v, first = (torch.randint(0, 4, (n,)).to(dtype) for n in (len(x), 4096, 4096))
        for beta in (True,) if name == "bool" else (1, 255 if name == "uint8" else -1):
            x.copy_(first)
            options = {"beta": beta, "alpha": beta}
            expected = torch.addr(x[:64], u[:64], v, **options).double()
            own, peer, scaling = everyone = [
                Contender("Plait", functools.partial(plait.addr, x, u, v, **options, out=x)),
                Contender("torch", functools.partial(x.addr_, u, v, **options)),
                Contender("scaling", lambda: other.mul_(-1)),
            ]
            check(own.name, own.run()[:64], expected, 0)
            race(everyone, arguments.seconds / 3)
            rates = (f"{memory.nbytes / one.median / 1e9:.1f}" for one in (own, peer, scaling))
            line(name, beta, *rates, f"{scaling.median / own.median:.0%}")


def small(arguments: Namespace) -> None:
    heading("call on NumPy arrays, with out=", "µs")
    x, w = np.ones((1, 16), np.float32), np.ones((16, 16), np.float32)
    packed, out, square = plait.pack(w), np.empty_like(x), np.empty_like(w)
    row = x[0]
    everyone = [
        Contender("linear, 1×16×16", lambda: plait.linear(x, packed, out=out)),
        Contender("matmul, 1×16×16", lambda: plait.matmul(x, w, out=out)),
        Contender("addr, 16×16", lambda: plait.addr(w, row, row, 15, out=square)),
    ]
    for contender in everyone:
        check(contender.name, contender.run(), torch.tensor(16.0), 0)
    race(everyone, arguments.seconds)
    for contender in everyone:
        line(contender.name, f"{contender.median * 1e6:.2f}")


def packing(arguments: Namespace) -> None:
    heading("call", "input", "GB/s", "of a copy to a new array", "of a copy to an old one")
    w = torch.randn(2 * arguments.n, arguments.k)
    q = (w * 2).clamp(-8, 7).to(torch.int8)
    scales = torch.ones(len(w), arguments.k // 32)
    cases: list[tuple[str, torch.Tensor, Any, float]] = [
        *(("pack", w.to(t), plait.pack, 0) for t in (torch.float32, torch.bfloat16, torch.float16)),
        ("pack int8", q, functools.partial(plait.pack, scale=1.0), 0),
        (
            "pack int4, groups of 32",
            q,
            functools.partial(plait.pack, scale=scales, group_size=32, bits=4),
            0,
        ),
    ]
    for kind, group in (("int8", None), ("int4", 32), ("fp8", 128)):
        call = functools.partial(plait.quantize, kind=kind, group_size=group)
        label = f"quantize {kind}" + (f", groups of {group}" if group else "")
        cases += [(label, source, call, 0.5) for source in (w, w.bfloat16())]
    for label, source, call, tolerance in cases:
        check(label, call(source).dequantize()[:64], source[:64].double(), tolerance)
        raw = source.view(torch.uint8).numpy()
        own, new, old = everyone = [
            Contender(label, functools.partial(call, source)),
            Contender("new", raw.copy),
            Contender("old", functools.partial(np.copyto, raw.copy(), raw)),
        ]
        race(everyone, arguments.seconds / 3)
        line(
            label,
            str(source.dtype).removeprefix("torch."),
            f"{source.nbytes / own.median / 1e9:.1f}",
            f"{new.median / own.median:.0%}",
            f"{old.median / own.median:.0%}",
        )
