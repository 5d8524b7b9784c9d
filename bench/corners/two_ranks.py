"""The operations on a group of two, beside Gloo."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import plait
import plait.torch
import torch
import torch.distributed as dist
from cases import Case, Draw, name_of, tensor
from torch.nn.functional import linear

INTERFACES = ("NumPy", "torch", "torch.distributed", "plait.torch")
OPS = {
    "sum": dist.ReduceOp.SUM,
    "prod": dist.ReduceOp.PRODUCT,
    "max": dist.ReduceOp.MAX,
    "xor": dist.ReduceOp.BXOR,
}
OTHERS = [
    "reduce",
    "reduce_scatter",
    "all_gather",
    "gather",
    "broadcast",
    "scatter",
    "all_to_all",
    "send and recv",
]
REDUCTIONS = [
    (torch.float32, "sum"),
    (torch.bfloat16, "sum"),
    (torch.float16, "max"),
    (torch.float64, "prod"),
    (torch.float64, "max"),
    (torch.int8, "prod"),
    (torch.uint8, "xor"),
    (torch.int32, "max"),
    (torch.int64, "sum"),
    (torch.complex64, "sum"),
]


def through_torch(operation: str, x: torch.Tensor, backend: Any, op: str = "sum") -> Any:
    """With a new array for the result, as a group's own calls have."""
    rank, x = dist.get_rank(), x.contiguous()
    if operation in ("all_reduce", "reduce", "broadcast"):
        out = x.clone()
        arguments = {"all_reduce": [OPS[op]], "reduce": [0, OPS[op]], "broadcast": [0]}[operation]
        getattr(dist, operation)(out, *arguments, group=backend)
    elif operation in ("all_gather", "gather"):
        out = x.new_empty((2 * len(x), *x.shape[1:]))
        if operation == "gather":
            dist.gather(x, list(out.chunk(2)) if rank == 0 else None, 0, backend)
        else:
            dist.all_gather_single(out, x, backend)
    elif operation == "all_to_all":
        dist.all_to_all_single(out := torch.empty_like(x), x, group=backend)
    elif operation == "scatter":
        dist.scatter(
            out := torch.empty_like(x[len(x) // 2 :]),
            list(x.chunk(2)) if rank == 0 else None,
            0,
            backend,
        )
    elif operation == "reduce_scatter":
        dist.reduce_scatter_single(out := torch.empty_like(x[len(x) // 2 :]), x, group=backend)
    else:
        out = torch.empty_like(x)
        for work in dist.isend(x, 1 - rank, backend), dist.irecv(out, 1 - rank, backend):
            work.wait()
    return None if operation in ("reduce", "gather") and rank != 0 else out


def direct(group: plait.Group, operation: str, x: Any, out: Any, op: str) -> Callable[[], Any]:
    if operation == "send and recv":
        entries = [("send", x, 1 - group.rank), ("recv", out, 1 - group.rank)]
        return lambda: group.batch_send_recv(entries) or out
    root = [0] if operation in ("reduce", "broadcast", "scatter", "gather") else []
    return partial(
        getattr(group, operation), x, *root, **({"op": op} if "reduce" in operation else {})
    )


def collectives(draw: Draw, group: plait.Group, backend: Any) -> Iterator[Case]:
    """With a backend, through torch.distributed."""
    calls = [("all_reduce", dtype, op, 1) for dtype, op in REDUCTIONS]
    calls += [(name, torch.float32, "sum", 1) for name in OTHERS]
    calls += [(name, torch.bfloat16, "sum", 2) for name in ("all_reduce", "all_gather")]
    for operation, dtype, op, step in calls:
        m, n = 2 * draw.rows(), draw.side()
        x = tensor(dtype, m, n * step)[:, ::step]
        own = (
            partial(through_torch, operation, x, backend, op)
            if backend
            else direct(group, operation, draw.given(x), draw.given(x.clone()), op)
        )
        how = f" ({op})" * (op != "sum") + ", strided" * (step > 1)
        name = f"{operation}{how}, {name_of(dtype)} {m}x{n}"
        yield Case(name, own, partial(through_torch, operation, x, None, op), "Gloo")


def stock_layer(layer: str, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    if layer == "all_gather_linear":
        return linear(through_torch("all_gather", x, None), w)
    return through_torch(layer.removeprefix("linear_"), linear(x, w), None)


def layers(draw: Draw, group: plait.Group) -> Iterator[Case]:
    for dtype in (torch.float32, torch.bfloat16):
        m, n, k = draw.rows() // 2 * 2, draw.side(), draw.side()
        x, w, label = tensor(dtype, m, k), tensor(dtype, n, k), f"{name_of(dtype)} {m}x{n}x{k}"
        if draw.interface == "plait.torch":
            whole = group.all_gather(w.T).T
            own = partial(plait.torch.RowParallelLinear(whole, group=group), x)
            yield Case(
                f"RowParallelLinear, {label}",
                own,
                partial(stock_layer, "linear_all_reduce", x, w),
                "PyTorch, Gloo",
            )
            continue
        for layer in ("linear_all_reduce", "linear_reduce_scatter", "all_gather_linear"):
            for kind, weight in [("", plait.pack(w)), (", plain weight", draw.given(w))]:
                own = partial(getattr(group, layer), draw.given(x), weight)
                yield Case(
                    f"{layer}{kind}, {label}",
                    own,
                    partial(stock_layer, layer, x, w),
                    "PyTorch, Gloo",
                )
        counts = [[m // 2, m // 2]] * 2
        experts = plait.pack(w[None])
        yield Case(
            f"dispatch_linear, {label}",
            partial(group.dispatch_linear, draw.given(x), experts, counts),
            lambda x=x, w=w: linear(through_torch("all_to_all", x, None), w),
            "PyTorch, Gloo",
        )
        yield Case(
            f"linear_combine, {label}",
            partial(group.linear_combine, draw.given(x), experts, counts),
            lambda x=x, w=w: through_torch("all_to_all", linear(x, w), None),
            "PyTorch, Gloo",
        )


def beginnings(group: plait.Group) -> Iterator[Case]:
    x = torch.ones(16)

    def with_gloo() -> torch.Tensor:
        result = through_torch("all_reduce", x, made := dist.new_group())
        dist.destroy_process_group(made)
        return result

    yield Case(
        "a new group, and its first all_reduce",
        lambda: group.split(0).all_reduce(x),
        with_gloo,
        "Gloo",
    )


def cases(draw: Draw, group: plait.Group, backend: Any) -> Iterator[Case]:
    through_backend = draw.interface == "torch.distributed"
    if draw.interface != "plait.torch":
        yield from collectives(draw, group, backend if through_backend else None)
    if not through_backend:
        yield from layers(draw, group)


@contextmanager
def joined() -> Iterator[tuple[plait.Group, Any]]:
    """This rank's group, and its process group on Plait. The default one is Gloo's."""
    # Under the usual policy Gloo's threads stall for a time slice at a time.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    group = plait.init()
    torch.manual_seed(group.rank)
    dist.init_process_group("gloo")
    yield group, dist.new_group(backend="plait")
    dist.destroy_process_group()
