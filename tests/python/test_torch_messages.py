"""send and recv through torch.distributed, and failures there and in collectives."""

import os
import random
import signal
import time
from datetime import timedelta

import plait
import pytest
import torch
import torch.distributed as dist
from torch_ranks import on_processes

# The largest does not fit in the pipe between two ranks.
SIZES = [0, 1, 1000, 400_000]


def message(source, destination, tag):
    return torch.arange(SIZES[tag]) + 1_000_000 * (source + 10 * destination)


def in_any_order(rank, size):
    for seed in range(4):
        plan = [(call, peer, tag) for call in "sr" for peer in range(size) for tag in range(4)]
        random.Random(seed * size + rank).shuffle(plan)
        handles, inboxes = [], {}
        for call, peer, tag in plan:
            if call == "s":
                handles.append(dist.isend(message(rank, peer, tag), peer, tag=tag))
            else:
                inboxes[peer, tag] = torch.zeros(SIZES[tag], 2, dtype=torch.int64)[:, 0]
                handles.append(dist.irecv(inboxes[peer, tag], peer, tag=tag))
        for handle in handles:
            handle.wait()
        for (peer, tag), inbox in inboxes.items():
            assert torch.equal(inbox, message(peer, rank, tag))


def in_order_within_a_tag(rank, size):
    if rank == 0:
        handles = [dist.isend(torch.tensor(i), 1, tag=i // 9) for i in range(10)]
        for handle in handles:
            handle.wait()
    elif rank == 1:
        x = torch.tensor(-1)
        for i in [9, *range(9)]:
            dist.recv(x, 0, tag=i // 9)
            assert x == i


def pending_across_collectives(rank, size):
    inbox, x = torch.zeros(SIZES[3], dtype=torch.int64), torch.ones(1)
    handle = dist.irecv(inbox, (rank - 1) % size)
    assert not handle.is_completed()
    dist.all_reduce(x)
    dist.send(message(rank, 0, 3), (rank + 1) % size)  # the receiver is not waiting for it
    handle.wait()
    assert x == size
    assert torch.equal(inbox, message((rank - 1) % size, 0, 3))


def batched(rank, size):
    inbox = torch.zeros(SIZES[3], dtype=torch.int64)
    send = dist.P2POp(dist.isend, message(rank, 0, 3), (rank + 1) % size)
    for handle in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, inbox, (rank - 1) % size)]):
        handle.wait()
    assert torch.equal(inbox, message((rank - 1) % size, 0, 3))


def from_any_source(rank, size):
    x = torch.tensor(rank)
    if rank != 0:
        time.sleep(0.2 * (rank - 1))  # the first sender has left by the time of the second
        dist.send(x, 0)
        return
    assert {(dist.recv(x), int(x)) for _ in range(1, size)} == {(q, q) for q in range(1, size)}


@pytest.mark.parametrize("hosts", ["aaa", "aba"])
@pytest.mark.parametrize(
    "body",
    [in_any_order, in_order_within_a_tag, pending_across_collectives, batched, from_any_source],
)
def test_messages(hosts, body):
    on_processes(hosts, body)


def other_sizes(rank):
    dist.all_reduce(torch.ones(4096 - 2 * rank), async_op=True).wait()


def other_operations(rank):
    dist.broadcast(torch.ones(4), 0) if rank else dist.all_reduce(torch.ones(4))


def short_list(rank):
    dist.all_gather([torch.ones(1)] * (2 - rank), torch.ones(1))


def gather_against_scatter(rank):
    x = torch.ones(1)
    dist.gather(x, None, 0) if rank else dist.scatter(x, [x, x], 0)


def other_part_sizes(rank):
    dist.gather(torch.ones(1 + rank), None if rank else [torch.ones(1), torch.ones(1)], 0)


def other_dtypes(rank):
    dist.all_gather_single(torch.ones(2, dtype=torch.int32 if rank else None), torch.ones(1))


def wrong_split(rank):
    dist.all_to_all_single(torch.ones(4, 2), torch.ones(4, 2), None, [2, 2 + rank])


def unknown_op(rank):
    op = dist._make_nccl_premul_sum(2.0) if rank else dist.ReduceOp.SUM
    dist.all_reduce(torch.ones(1), op)


def other_message_sizes(rank):
    if rank == 0:
        dist.send(torch.ones(3), 1)
    dist.recv(torch.ones(2), 1 - rank)


FAULTS = [
    (other_sizes, "4094 float32 values"),
    (other_operations, "broadcast"),
    (gather_against_scatter, "scatter.*gather|gather.*scatter"),
    (other_part_sizes, "rank 1 sent 2 float32 values but rank 0 expected 1"),
    (short_list, "the list has 1 tensors for 2 ranks"),
    (other_dtypes, "one dtype, not float32 and int32"),
    (wrong_split, "adds up to 5 but its tensor has 4 rows"),
    (unknown_op, "PREMUL_SUM is not supported"),
    (other_message_sizes, "rank 0 sent 12 bytes with tag 0 but rank 1 expected 8"),
]


def fails_on_every_rank(rank, size, fault, text):
    with pytest.raises(plait.Error, match=text):
        fault(rank)


@pytest.mark.parametrize("hosts", ["aa", "ab"])
@pytest.mark.parametrize(("fault", "text"), FAULTS)
def test_a_fault_on_one_rank_raises_on_all(hosts, fault, text):
    on_processes(hosts, fails_on_every_rank, fault, text)


def outlives_rank_one(rank, size):
    dist.barrier()
    if rank == 1:
        time.sleep(0.1)  # the others have left the barrier
        os.kill(os.getpid(), signal.SIGKILL)
    future = dist.all_reduce(torch.ones(4), async_op=True).get_future()
    with pytest.raises(plait.Error, match="rank 1 exited"):
        dist.recv(torch.ones(1), 1)
    with pytest.raises(RuntimeError, match="rank 1 exited"):
        future.wait()
    return "raised"


@pytest.mark.parametrize("hosts", ["aaa", "abc"])
def test_a_killed_rank_is_named(hosts):
    assert on_processes(hosts, outlives_rank_one, timeout=1000) == ["raised", None, "raised"]


def waits_briefly(rank, size):
    brief, x = timedelta(milliseconds=50), torch.ones(1)
    if rank == 0:
        with pytest.raises(plait.Error, match=r"timed out .* waiting for rank 1"):
            dist.irecv(torch.ones(1), 1, tag=5).wait(brief)
        with pytest.raises(plait.Error, match=r"ranks \[1\] did not arrive"):
            dist.monitored_barrier(timeout=brief)
        handle = dist.all_reduce(x, async_op=True)
        with pytest.raises(plait.Error, match="all_reduce: rank 0 timed out"):
            handle.wait(brief)
        dist.send(torch.ones(1), 1)
        handle.wait()
    else:
        dist.recv(torch.ones(1), 0)
        dist.all_reduce(x)
    assert x == 2


def test_a_wait_may_have_its_own_time_out():
    on_processes("aa", waits_briefly)


def has_no_such_interface(rank, size):
    if rank == 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "absent,lo"
    cause = "no network interface named 'absent'" if rank else "rank 1 could not open a port"
    with pytest.raises(plait.Error, match=f"{cause}.*GLOO_SOCKET_IFNAME"):
        dist.new_group()


def test_a_rank_that_cannot_listen_keeps_no_other_waiting():
    on_processes("ab", has_no_such_interface, timeout=1000)


def destroys_with_a_receive_under_way(rank, size):
    group, inbox = dist.new_group(), torch.zeros(1000)
    if rank == 0:
        handle = dist.irecv(inbox, 1, group)
        dist.destroy_process_group(group)
        with pytest.raises(plait.Error, match="has been destroyed"):
            handle.wait()
    dist.barrier()
    if rank == 1:
        with pytest.raises(plait.Error, match="rank 0 exited"):
            dist.send(torch.ones(20_000_000), 0, group)


@pytest.mark.parametrize("hosts", ["aa", "ab"])
def test_destroying_a_group_ends_its_messages(hosts):
    on_processes(hosts, destroys_with_a_receive_under_way)
