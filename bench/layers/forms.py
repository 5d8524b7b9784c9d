"""Each fused layer on two ranks, in the four forms that are compared. A form takes the weight."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import plait
import torch
import torch.distributed as dist
from torch.nn.functional import linear

EXPERTS = 4  # of each rank
Form = Callable[[Any], object]


class Forms(NamedTuple):
    fused: Form
    matmul: Form  # only the layer's own product
    separate: Form  # Plait's product and Plait's collective
    pytorch: Form


class Problem(NamedTuple):
    """Each rank multiplies m rows by weights of n x k."""

    group: plait.Group
    m: int
    n: int
    k: int
    dtype: torch.dtype

    def random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape).to(self.dtype)

    def parts(self) -> list[int]:
        return [len(part) for part in np.array_split(range(self.m), self.group.size)]


def linear_all_reduce(p: Problem) -> Forms:
    group, x, y = p.group, p.random(p.m, p.k), p.random(p.m, p.n)

    def pytorch(w: torch.Tensor) -> torch.Tensor:
        result = linear(x, w)
        dist.all_reduce(result)
        return result

    return Forms(
        lambda w: group.linear_all_reduce(x, w, out=y),
        lambda w: plait.linear(x, w, out=y),
        lambda w: group.all_reduce(plait.linear(x, w, out=y), out=y),
        pytorch,
    )


def linear_reduce_scatter(p: Problem, on_grid: bool = False) -> Forms:
    group, x, y = p.group, p.random(p.m, p.k), p.random(p.m, p.n)
    own = slice(*plait.shard_range(p.m, group.rank, group.size))
    part = y[own].clone()

    def pytorch(w: torch.Tensor) -> torch.Tensor:
        # Gloo's reduce_scatter is an all_reduce and a copy, and needs rows that divide.
        result = linear(x, w)
        dist.all_reduce(result)
        return result[own]

    return Forms(
        (lambda w: group.all_gather_linear_reduce_scatter(x, w, (1, 2), out=part))
        if on_grid
        else (lambda w: group.linear_reduce_scatter(x, w, out=part)),
        lambda w: plait.linear(x, w, out=y),
        lambda w: group.reduce_scatter(plait.linear(x, w, out=y), out=part),
        pytorch,
    )


def all_gather_linear(p: Problem) -> Forms:
    group, counts = p.group, p.parts()
    padded, gathered = p.random(counts[0], p.k), p.random(counts[0] * group.size, p.k)
    x, rows, y = padded[: counts[group.rank]], gathered[: p.m], p.random(p.m, p.n)
    pieces = list(gathered.chunk(group.size))

    def pytorch(w: torch.Tensor) -> torch.Tensor:
        dist.all_gather(pieces, padded)
        return linear(rows, w)

    return Forms(
        lambda w: group.all_gather_linear(x, w, out=y),
        lambda w: plait.linear(rows, w, out=y),
        lambda w: plait.linear(group.all_gather(x, counts, out=rows), w, out=y),
        pytorch,
    )


class Routes:
    """Rows go to experts at random, and each rank gets as many as it gives."""

    def __init__(self, p: Problem) -> None:
        rank, size = p.group.rank, p.group.size
        own = np.random.default_rng(0).multinomial(p.m, [1 / size / EXPERTS] * size * EXPERTS)
        self.counts = np.stack([np.roll(own, (s + 1) * EXPERTS) for s in range(size)])
        by_rank = self.counts.reshape(size, size, EXPERTS)
        self.matrix = by_rank.sum(2)
        self.given, self.taken = self.matrix[rank].tolist(), self.matrix[:, rank].tolist()
        self.per_expert = by_rank[:, rank].sum(0).tolist()
        arrivals = np.repeat(np.tile(np.arange(EXPERTS), size), by_rank[:, rank].ravel())
        self.to_expert_order = torch.from_numpy(np.argsort(arrivals, kind="stable"))
        self.to_arrival_order = self.to_expert_order.argsort()

    def torch_product(self, x: torch.Tensor, experts: torch.Tensor) -> torch.Tensor:
        parts = enumerate(x.split(self.per_expert))
        return torch.cat([linear(part, experts[j]) for j, part in parts if len(part)])


def dispatch_linear(p: Problem) -> Forms:
    group, routes = p.group, Routes(p)
    x, arrived, y = p.random(p.m, p.k), p.random(p.m, p.k), p.random(p.m, p.n)

    def separate(w: plait.PackedWeight) -> torch.Tensor:
        group.all_to_all(x, routes.matrix, out=arrived)
        rows = arrived.index_select(0, routes.to_expert_order)
        return plait.grouped_linear(rows, w, routes.per_expert, out=y)

    def pytorch(w: torch.Tensor) -> torch.Tensor:
        dist.all_to_all_single(arrived, x, routes.taken, routes.given)
        return routes.torch_product(arrived.index_select(0, routes.to_expert_order), w)

    return Forms(
        lambda w: group.dispatch_linear(x, w, routes.counts, out=y),
        lambda w: plait.grouped_linear(x, w, routes.per_expert, out=y),
        separate,
        pytorch,
    )


def linear_combine(p: Problem) -> Forms:
    group, routes = p.group, Routes(p)
    x, product, y = p.random(p.m, p.k), p.random(p.m, p.n), p.random(p.m, p.n)
    back = routes.matrix.T.copy()

    def separate(w: plait.PackedWeight) -> torch.Tensor:
        plait.grouped_linear(x, w, routes.per_expert, out=product)
        return group.all_to_all(product.index_select(0, routes.to_arrival_order), back, out=y)

    def pytorch(w: torch.Tensor) -> torch.Tensor:
        rows = routes.torch_product(x, w).index_select(0, routes.to_arrival_order)
        dist.all_to_all_single(y, rows, routes.given, routes.taken)
        return y

    return Forms(
        lambda w: group.linear_combine(x, w, routes.counts, out=y),
        lambda w: plait.grouped_linear(x, w, routes.per_expert, out=product),
        separate,
        pytorch,
    )


LAYERS: dict[str, Callable[[Problem], Forms]] = {
    "linear_all_reduce": linear_all_reduce,
    "linear_reduce_scatter": linear_reduce_scatter,
    "all_gather_linear": all_gather_linear,
    "all_gather_linear_reduce_scatter": lambda p: linear_reduce_scatter(p, on_grid=True),
    "dispatch_linear": dispatch_linear,
    "linear_combine": linear_combine,
}
EXPERT_LAYERS = ("dispatch_linear", "linear_combine")
