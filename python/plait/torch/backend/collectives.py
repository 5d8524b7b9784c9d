"""torch.distributed's collectives, in terms of Plait's.

Each takes the group and then torch's arguments, and returns the tensors that it wrote. If one rank
raises a ValueError, every rank hears of it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from plait import Group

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
_NOTHING = torch.empty(0, device="cpu")


def copy_into(out: Tensor, values: Tensor) -> None:
    # In this mode, parameters and tensors that were made in it can both be written.
    with torch._C._InferenceMode(True):
        out.copy_(values if values.shape == out.shape else values.reshape(out.shape))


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


def _counts(group: Group, tensors: Tensors) -> list[int]:
    if len(tensors) != group.size:
        raise ValueError(f"the list has {len(tensors)} tensors for {group.size} ranks")
    return [tensor.numel() for tensor in tensors]


def _joined(tensors: Tensors) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _distribute(values: Tensor, outs: Tensors) -> Tensors:
    for out, part in zip(outs, values.split_with_sizes([out.numel() for out in outs]), strict=True):
        if out.dtype != values.dtype:
            raise ValueError(f"an output is {out.dtype} but the input is {values.dtype}")
        copy_into(out, part)
    return outs


def _fill(out: Tensor, write_flat: Callable[[Tensor], object]) -> Tensors:
    """torch lets the inputs be stacked or concatenated, so only the sizes count."""
    if out.is_contiguous():
        write_flat(out.view(-1))
    else:
        flat = out.new_empty(out.numel())
        write_flat(flat)
        copy_into(out, flat)
    return [out]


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
    parts = _only(outs)
    return _distribute(group.all_gather(_only(tensors).reshape(-1), _counts(group, parts)), parts)


def all_gather_coalesced(
    group: Group, outs: list[Tensors], tensors: Tensors, options: Any
) -> Tensors:
    # Here the outer list is by rank.
    for tensor, *parts in zip(tensors, *outs, strict=True):
        all_gather(group, [parts], [tensor], options)
    return [out for of_rank in outs for out in of_rank]


def all_gather_single(group: Group, out: Tensor, tensor: Tensor, options: Any) -> Tensors:
    return _fill(out, lambda flat: group.all_gather(tensor.reshape(-1), out=flat))


def all_gather_single_coalesced(
    group: Group, outs: Tensors, tensors: Tensors, options: Any
) -> Tensors:
    for out, tensor in zip(outs, tensors, strict=True):
        all_gather_single(group, out, tensor, options)
    return outs


def reduce_scatter(group: Group, outs: Tensors, lists: list[Tensors], options: Any) -> Tensors:
    parts = _only(lists)
    counts, op = _counts(group, parts), _op(options)
    return _fill(
        _only(outs), lambda flat: group.reduce_scatter(_joined(parts), op, counts, out=flat)
    )


def reduce_scatter_single(group: Group, out: Tensor, tensor: Tensor, options: Any) -> Tensors:
    return _fill(out, lambda flat: group.reduce_scatter(tensor.reshape(-1), _op(options), out=flat))


def reduce_scatter_single_coalesced(
    group: Group, outs: Tensors, tensors: Tensors, options: Any
) -> Tensors:
    for out, tensor in zip(outs, tensors, strict=True):
        reduce_scatter_single(group, out, tensor, options)
    return outs


def all_to_all_single(
    group: Group, out: Tensor, tensor: Tensor, out_rows: list[int], rows: list[int], options: Any
) -> Tensors:
    def counts(whole: Tensor, split: list[int]) -> list[int] | None:
        if not split and len(whole) % group.size != 0:
            raise ValueError(f"{len(whole)} rows do not divide among {group.size} ranks")
        width = whole.shape[1:].numel()
        return [n * width for n in split or [len(whole) // group.size] * group.size]

    sent, received = counts(tensor, rows), counts(out, out_rows)
    return _fill(out, lambda flat: group.all_to_all(tensor.reshape(-1), sent, received, flat))


def gather_single(group: Group, out: Tensor, tensor: Tensor, options: Any) -> Tensors:
    return _fill(out, lambda flat: group.gather(tensor.reshape(-1), options.rootRank, out=flat))


# The forms with a tensor for each rank go as messages, which need no copy to join them, nor sizes
# that all ranks know. An empty collective first checks that all make the same call.
def _exchange(group: Group, sent: dict[int, Tensor], received: dict[int, Tensor]) -> Tensors:
    outs = list(received.values())
    has_own_part = group.rank in sent
    if has_own_part:
        own, own_out = sent.pop(group.rank), received.pop(group.rank)
        if (own.numel(), own.dtype) != (own_out.numel(), own_out.dtype):
            raise ValueError(
                f"this rank's own part has {own.numel()} {own.dtype} values, but its output has "
                f"{own_out.numel()} {own_out.dtype} values"
            )
    messages = [("send", tensor, peer) for peer, tensor in sent.items()]
    group.batch_send_recv(messages + [("recv", out, peer) for peer, out in received.items()])
    group.barrier()  # so that senders hear of a size that was wrong
    if has_own_part:
        copy_into(own_out, own)
    return outs


def _by_rank(group: Group, tensors: Tensors) -> dict[int, Tensor]:
    _counts(group, tensors)
    return dict(enumerate(tensors))


def all_to_all(group: Group, outs: Tensors, tensors: Tensors, options: Any) -> Tensors:
    sent, received = _by_rank(group, tensors), _by_rank(group, outs)
    group.all_to_all(_NOTHING, out=_NOTHING)
    return _exchange(group, sent, received)


def gather(group: Group, outs: list[Tensors], tensors: Tensors, options: Any) -> Tensors:
    root = options.rootRank
    received = _by_rank(group, _only(outs)) if group.rank == root else {}
    group.gather(_NOTHING, root, out=_NOTHING)
    return _exchange(group, {root: _only(tensors)}, received)


def scatter(group: Group, outs: Tensors, lists: list[Tensors], options: Any) -> Tensors:
    root = options.rootRank
    sent = _by_rank(group, _only(lists)) if group.rank == root else {}
    group.scatter(_NOTHING, root, out=_NOTHING)
    return _exchange(group, sent, {root: _only(outs)})
