"""torch.distributed's collectives on Plait: beside Gloo, and where Gloo has nothing to compare."""

import itertools
import warnings

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch_ranks import on_processes

# Several hosts are processes that are told so, and that talk over the loopback interface.
PLACES = ["a", "aa", "aaa", "aba"]
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.complex64]
DTYPES += [torch.int8, torch.uint8, torch.int32, torch.int64, torch.bool]


class Maker:
    """Tensors that differ by rank and by call. They are small integers, so every sum is exact."""

    def __init__(self, rank, dtype, is_strided):
        self.generator = torch.Generator().manual_seed(rank)
        self.dtype, self.is_strided = dtype, is_strided
        self.gaps = []

    def __call__(self, *shape):
        top = 2 if self.dtype == torch.bool else 5
        values = torch.randint(top, (2, *shape), generator=self.generator)
        values = (torch.complex(*values.float()) if self.dtype.is_complex else values[0]).to(
            self.dtype
        )
        if not self.is_strided:
            return values
        wide = torch.ones(*shape, 2, dtype=self.dtype)
        self.gaps.append(wide[..., 1])
        return wide[..., 0].copy_(values)


def operations(rank, size, make, rows):
    """Each is a function, its arguments, and the tensors that it writes."""
    root = size - 1

    def each():
        return [make(rows, 3) for _ in range(size)]

    ops = [ReduceOp.SUM]
    if not make.dtype.is_complex:
        ops += [ReduceOp.MIN, ReduceOp.MAX, ReduceOp.PRODUCT]
        if not make.dtype.is_floating_point:
            ops += [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
    for op in ops:
        yield dist.all_reduce, (x := make(rows, 3), op), x
    yield dist.all_reduce, (x := make(),), x
    yield dist.all_reduce_coalesced, (xs := [make(rows, 3), make(2)],), xs
    yield dist.broadcast, (x := make(rows, 3), root), x
    yield dist.all_gather, (outs := each(), make(rows, 3)), outs
    yield dist.all_gather_into_tensor, (out := make(size * rows, 3), make(rows, 3)), out
    outs = [[make(rows, 3), make(2)] for _ in range(size)]
    yield dist.all_gather_coalesced, (outs, [make(rows, 3), make(2)]), outs
    yield dist.scatter, (out := make(rows, 3), each() if rank == root else None, root), out
    yield dist.all_to_all_single, (out := make(size * rows, 3), make(size * rows, 3)), out
    sent = [(rank + 2 * peer) % 3 * rows for peer in range(size)]
    received = [(peer + 2 * rank) % 3 * rows for peer in range(size)]
    out = make(sum(received), 3)
    yield dist.all_to_all_single, (out, make(sum(sent), 3), received, sent), out
    yield dist.barrier, (), None
    if make.dtype.is_complex:
        return  # Gloo has the rest for real numbers only
    yield dist.all_to_all, (outs := each(), each()), outs
    yield dist.reduce, (x := make(rows, 3), root, ReduceOp.MAX), x if rank == root else None
    yield dist.gather, (make(rows, 3), outs := each() if rank == root else None, root), outs

    yield dist.reduce_scatter, (out := make(rows, 3), each()), out
    yield dist.reduce_scatter_tensor, (out := make(rows, 3), make(size * rows, 3)), out


def results_on(group, make, rows, is_async):
    cases = list(operations(dist.get_rank(), dist.get_world_size(), make, rows))
    handles = [call(*arguments, group=group, async_op=is_async) for call, arguments, _ in cases]
    for handle in reversed(handles if is_async else []):
        handle.wait()
    assert all((gap == 1).all() for gap in make.gaps)
    return {f"{i} {call.__name__}": written for i, (call, _, written) in enumerate(cases)}


def beside_gloo(rank, size, cases):
    warnings.simplefilter("ignore", FutureWarning)
    gloo = dist.new_group(backend="gloo")
    for dtype, rows in cases:
        expected = results_on(gloo, Maker(rank, dtype, False), rows, False)
        for is_strided, is_async in itertools.product([False, True], repeat=2):
            results = results_on(None, Maker(rank, dtype, is_strided), rows, is_async)
            torch.testing.assert_close(results, expected, rtol=0, atol=0)


@pytest.mark.parametrize("hosts", PLACES)
def test_every_collective_agrees_with_gloo(hosts):
    cases = [(dtype, 5) for dtype in (DTYPES if hosts == "aa" else DTYPES[1:2])]
    on_processes(hosts, beside_gloo, [*cases, (torch.float32, 0), (torch.float32, 30_001)])


def averages_and_sparse_sums(rank, size):
    gloo = dist.new_group(backend="gloo")
    results = []
    for group in (None, gloo):
        dense = torch.arange(4.0) * size * (rank + 1)
        dist.all_reduce(dense, ReduceOp.AVG, group)
        sparse = torch.zeros(6, 2).index_fill(0, torch.arange(rank) * 2, rank).to_sparse(1)
        dist.all_reduce(sparse, group=group)
        results.append([dense, sparse.coalesce()])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_averages_and_sparse_sums_agree_with_gloo():
    on_processes("aaa", averages_and_sparse_sums)


def part(source, destination):
    return torch.arange((source + 2 * destination) % 4) + 10 * source + 100 * destination


def uneven(rank, size):
    ranks = range(size)

    def check(call, expected, *arguments):
        outs = [torch.full_like(tensor, -1) for tensor in expected]
        call(outs, *arguments)
        torch.testing.assert_close(outs, expected)

    check(dist.all_to_all, [part(q, rank) for q in ranks], [part(rank, q) for q in ranks])
    check(dist.all_gather, [part(q, 0) for q in ranks], part(rank, 0))
    gathered = [part(q, 1) for q in ranks] if rank == 1 else []
    check(lambda outs: dist.gather(part(rank, 1), outs, 1), gathered)
    parts = [part(1, q) for q in ranks] if rank == 1 else None
    check(lambda outs: dist.scatter(outs[0], parts, 1), [part(1, rank)])
    parts = [part(0, q) * (rank + 1) for q in ranks]
    total = part(0, rank) * sum(q + 1 for q in ranks)
    check(lambda outs: dist.reduce_scatter(outs[0], parts), [total])
    stacked = [torch.stack([torch.full((2, 3), q) for q in ranks])]
    own = torch.full((2, 3), rank)
    check(lambda outs: dist.all_gather_single(outs[0], own), stacked)
    check(lambda outs: dist.gather_single(own, *outs, dst=1), stacked if rank == 1 else [])


def objects(rank, size):
    found = [None] * size
    dist.all_gather_object(found, {"rank": "x" * rank})
    assert found == [{"rank": "x" * q} for q in range(size)]
    dist.gather_object([rank] * rank, found if rank == 1 else None, 1)
    assert rank != 1 or found == [[q] * q for q in range(size)]
    found = [f"from {rank}", rank]
    dist.broadcast_object_list(found, 2)
    assert found == ["from 2", 2]
    dist.scatter_object_list(found, ["y" * q for q in range(size)] if rank == 0 else None, 0)
    assert found[0] == "y" * rank
    if rank == 0:
        dist.send_object_list(["hello", 7], 1)
    elif rank == 1:
        assert dist.recv_object_list(found, 0) == 0
        assert found == ["hello", 7]


def subgroups(rank, size):
    groups = {ranks: dist.new_group(ranks) for ranks in [(0, 2), (1, 2), (1,)]}
    for ranks, group in groups.items():
        if rank in ranks:
            x = torch.tensor([10**rank])
            dist.all_reduce(x, group=group)
            assert x == sum(10**q for q in ranks)
            dist.broadcast(x.fill_(rank), ranks[-1], group)
            assert x == ranks[-1]
            assert dist.get_backend(group) == group.name() == "plait"
            dist.destroy_process_group(group)
    dist.monitored_barrier()


def special_tensors(rank, size):
    with torch.inference_mode():
        frozen = [torch.zeros(2) for _ in range(size)]
    parameter = torch.nn.Parameter(torch.full((2,), float(rank)))
    dist.all_gather(frozen, parameter, async_op=True).get_future().wait()
    assert [int(x[0]) for x in frozen] == list(range(size))
    dist.scatter(parameter, frozen[::-1] if rank == 0 else None, 0)
    assert parameter.tolist() == [size - 1 - rank] * 2
    # torch's short form, where a tensor stands in place of a list.
    x = torch.ones(2, 2)
    dist.group.WORLD.allreduce(x).wait()
    assert (x == size).all()


def in_place(rank, size):
    def parts(source):
        return [torch.arange(100_000) + 10**6 * (source + 10 * q) for q in range(size)]

    own = parts(rank)
    dist.all_to_all(own[::-1], own)
    torch.testing.assert_close(own[::-1], [parts(q)[rank] for q in range(size)])
    whole = torch.cat(parts(rank))
    dist.all_to_all_single(whole, whole)
    assert torch.equal(whole, torch.cat(own[::-1]))


def calls_within_callbacks(rank, size):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    x = torch.ones(3)
    assert (dist.all_reduce(x, async_op=True).get_future().then(again).wait() == size**2).all()


@pytest.mark.parametrize("hosts", ["aaa", "aba"])
@pytest.mark.parametrize(
    "body", [uneven, objects, subgroups, special_tensors, in_place, calls_within_callbacks]
)
def test_on_three_ranks(hosts, body):
    on_processes(hosts, body)
