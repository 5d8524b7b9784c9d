"""torch.distributed's collectives, in terms of Plait's.

Each takes the group and then torch's arguments, and returns the tensors that it wrote. If one rank
raises a ValueError, every rank hears of it.
"""

from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from plait import Group
from plait._core.torch_support import flat_collective, list_collective

Tensors = list[Tensor]

_OPS: dict[int, Any] = {
    ReduceOp.SUM.value: "sum",
    ReduceOp.AVG.value: "avg",
    ReduceOp.PRODUCT.value: "prod",
    ReduceOp.MIN.value: "min",
    ReduceOp.MAX.value: "max",
    ReduceOp.BAND.value: "and",
    ReduceOp.BOR.value: "or",
    ReduceOp.BXOR.value: "xor",
}


def _op(options: Any) -> Any:
    op = options.reduceOp.op
    try:
        return _OPS[op.__index__()]
    except KeyError:
        raise ValueError(f"{op.name} is not supported") from None


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"each rank passes one tensor or list, not {len(items)}")
    return items[0]


def barrier(group: Group) -> Tensors:
    group.barrier()
    return []


def all_reduce(group: Group, tensors: Tensors, options: Any) -> Tensors:
    tensor = _only(tensors)
    if tensor.is_sparse:
        _sum_sparse(group, tensor, options)
    else:
        group.all_reduce(tensor, _op(options), None, tensor)
    return tensors


def _sum_sparse(group: Group, tensor: Tensor, options: Any) -> None:
    if _op(options) != "sum":
        raise ValueError(f"a sparse tensor can only be summed, not reduced by {_op(options)}")
    own = tensor.detach().coalesce()
    sizes = group.all_gather(torch.tensor([[len(own.values()), *own.shape]]))
    if (sizes[:, 1:] != sizes[0, 1:]).any():
        raise ValueError(f"the ranks' sparse tensors have shapes {sizes[:, 1:].tolist()}")
    indices = group.all_gather(own.indices().T, sizes[:, 0]).T
    values = group.all_gather(own.values(), sizes[:, 0])
    with torch.no_grad():
        total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False)
        tensor.copy_(total.coalesce())


def all_reduce_coalesced(group: Group, tensors: Tensors, options: Any) -> Tensors:
    for tensor in tensors:
        all_reduce(group, [tensor], options)
    return tensors


def reduce(group: Group, tensors: Tensors, options: Any) -> Tensors:
    tensor = _only(tensors)
    group.reduce(tensor, options.rootRank, _op(options), out=tensor)
    return tensors


def broadcast(group: Group, tensors: Tensors, options: Any) -> Tensors:
    tensor = _only(tensors)
    group.broadcast(tensor, options.rootRank, tensor)
    return tensors


def all_gather(group: Group, outs: list[Tensors], tensors: Tensors, options: Any) -> Tensors:
    list_collective(group, "all_gather", tensors, _only(outs))
    return outs[0]


def all_gather_coalesced(
    group: Group, outs: list[Tensors], tensors: Tensors, options: Any
) -> Tensors:
    # Here the outer list is by rank.
    for tensor, *parts in zip(tensors, *outs, strict=True):
        all_gather(group, [parts], [tensor], options)
    return [out for of_rank in outs for out in of_rank]


def all_gather_single(group: Group, out: Tensor, tensor: Tensor, options: Any) -> Tensors:
    flat_collective(group, "all_gather", tensor, out)
    return [out]


def all_gather_single_coalesced(
    group: Group, outs: Tensors, tensors: Tensors, options: Any
) -> Tensors:
    for out, tensor in zip(outs, tensors, strict=True):
        all_gather_single(group, out, tensor, options)
    return outs


def reduce_scatter(group: Group, outs: Tensors, lists: list[Tensors], options: Any) -> Tensors:
    list_collective(group, "reduce_scatter", _only(lists), outs, 0, _op(options))
    return outs


def reduce_scatter_single(group: Group, out: Tensor, tensor: Tensor, options: Any) -> Tensors:
    flat_collective(group, "reduce_scatter", tensor, out, 0, _op(options))
    return [out]


def reduce_scatter_single_coalesced(
    group: Group, outs: Tensors, tensors: Tensors, options: Any
) -> Tensors:
    for out, tensor in zip(outs, tensors, strict=True):
        reduce_scatter_single(group, out, tensor, options)
    return outs


def all_to_all(group: Group, outs: Tensors, tensors: Tensors, options: Any) -> Tensors:
    list_collective(group, "all_to_all", tensors, outs)
    return outs


def all_to_all_single(
    group: Group, out: Tensor, tensor: Tensor, out_rows: list[int], rows: list[int], options: Any
) -> Tensors:
    flat_collective(group, "all_to_all", tensor, out, 0, "sum", rows, out_rows)
    return [out]


def gather(group: Group, outs: list[Tensors], tensors: Tensors, options: Any) -> Tensors:
    parts = _only(outs) if outs else []
    list_collective(group, "gather", tensors, parts, options.rootRank)
    return parts


def gather_single(group: Group, out: Tensor, tensor: Tensor, options: Any) -> Tensors:
    flat_collective(group, "gather", tensor, out, options.rootRank)
    return [out]


def scatter(group: Group, outs: Tensors, lists: list[Tensors], options: Any) -> Tensors:
    list_collective(group, "scatter", _only(lists) if lists else [], outs, options.rootRank)
    return outs
