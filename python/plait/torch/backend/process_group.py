"""The methods that torch.distributed calls on a process group."""

import atexit
import os
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

import plait
from plait.torch.backend import collectives
from plait.torch.backend.messages import ANY_PEER, Messages
from plait.torch.backend.rendezvous import connect
from plait.torch.backend.uncompiled import uncompiled
from plait.torch.backend.work import Body, Call, Collectives

# Users' tags are not negative.
_BARRIER_TAG = -1
# How long a process that is ending, or aborting, waits for calls that it never waited for.
_GRACE_SECONDS = 3


def _snapshot(values: Iterable[Any]) -> list[Any]:
    """The caller may change its lists before the call runs."""
    return [_snapshot(value) if type(value) is list else value for value in values]


def _method(name: str, body: Body, options_type: Any) -> Callable[..., dist.Work]:
    def method(self: "ProcessGroup", *arguments: Any, **keywords: Any) -> Any:
        if "opts" in keywords:
            arguments += (keywords.pop("opts"),)
        options: Any = arguments[-1] if arguments else None
        if keywords or type(options) is not options_type:
            # One of torch's shorter forms. It fills in the options, and calls this again.
            return getattr(dist.ProcessGroup, name)(self, *arguments, **keywords)
        if options.asyncOp:
            return self._collectives.submit(body, _snapshot(arguments))
        self._collectives.run(body, arguments)
        return self._finished

    return method


@uncompiled
class ProcessGroup(dist.ProcessGroup):
    supports_coalescing = False
    supports_splitting = False

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # the form with a store is closed to subclasses in torch 2.9
        self._store = store
        group = connect(store, rank, size, timeout.total_seconds())
        self._collectives = Collectives(group)
        self._messages = Messages(self._twin_of(group), timeout.total_seconds())
        self._layer_group: plait.Group | None = None
        self._finished = Call(self._collectives, "")
        self._finished.finish([])
        self._name = self._description = ""
        self._process = os.getpid()
        atexit.register(self.abort)

    allreduce = _method("allreduce", collectives.all_reduce, c10d.AllreduceOptions)
    allreduce_coalesced = _method(
        "allreduce_coalesced", collectives.all_reduce_coalesced, c10d.AllreduceCoalescedOptions
    )
    reduce = _method("reduce", collectives.reduce, c10d.ReduceOptions)
    broadcast = _method("broadcast", collectives.broadcast, c10d.BroadcastOptions)
    gather = _method("gather", collectives.gather, c10d.GatherOptions)
    scatter = _method("scatter", collectives.scatter, c10d.ScatterOptions)
    allgather = _method("allgather", collectives.all_gather, c10d.AllgatherOptions)
    allgather_coalesced = _method(
        "allgather_coalesced", collectives.all_gather_coalesced, c10d.AllgatherOptions
    )
    reduce_scatter = _method(
        "reduce_scatter", collectives.reduce_scatter, c10d.ReduceScatterOptions
    )
    alltoall = _method("alltoall", collectives.all_to_all, c10d.AllToAllOptions)

    # These have one name in earlier versions of torch and another in later ones.
    gather_single = gather_into_tensor = _method(
        "gather_into_tensor", collectives.gather_single, c10d.GatherOptions
    )
    all_gather_single = _allgather_base = _method(
        "_allgather_base", collectives.all_gather_single, c10d.AllgatherOptions
    )
    all_gather_single_coalesced = allgather_into_tensor_coalesced = _method(
        "allgather_into_tensor_coalesced",
        collectives.all_gather_single_coalesced,
        c10d.AllgatherOptions,
    )
    reduce_scatter_single = _reduce_scatter_base = _method(
        "_reduce_scatter_base", collectives.reduce_scatter_single, c10d.ReduceScatterOptions
    )
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = _method(
        "reduce_scatter_tensor_coalesced",
        collectives.reduce_scatter_single_coalesced,
        c10d.ReduceScatterOptions,
    )
    all_to_all_single = alltoall_base = _method(
        "alltoall_base", collectives.all_to_all_single, c10d.AllToAllOptions
    )

    def barrier(self, opts: Any = None, timeout: Any = None) -> dist.Work:  # type: ignore[override]
        if getattr(opts, "asyncOp", True):
            return self._collectives.submit(collectives.barrier, ())
        if opts.timeout > timedelta(0):
            self._collectives.submit(collectives.barrier, ()).wait(opts.timeout)
        else:
            self._collectives.run(collectives.barrier, ())
        return self._finished

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        deadline = time.monotonic() + timeout.total_seconds()
        peers = range(self.size())
        sends = [self.send([torch.empty(0)], peer, _BARRIER_TAG) for peer in peers]
        receives = [self.recv([torch.empty(0)], peer, _BARRIER_TAG) for peer in peers]
        for call in receives + sends:
            call.sleep_until_done(deadline - time.monotonic())
        if absent := [peer for peer in peers if not receives[peer].is_done]:
            raise plait.Error(f"monitored_barrier: ranks {absent} did not arrive within {timeout}")
        for call in receives + sends:
            call.wait()

    def send(self, tensors: list[torch.Tensor], dstRank: int, tag: int) -> Call:
        return self._messages.post("send", tensors, dstRank, tag)

    def recv(self, tensors: list[torch.Tensor], srcRank: int, tag: int) -> Call:
        return self._messages.post("recv", tensors, srcRank, tag)

    def recv_anysource(self, tensors: list[torch.Tensor], tag: int) -> Call:
        return self._messages.post("recv", tensors, ANY_PEER, tag)

    def layer_group(self) -> plait.Group:
        """The same ranks, for direct calls. All of them must ask for it, the first time."""

        def split(group: plait.Group) -> list[torch.Tensor]:
            self._layer_group = self._twin_of(group)
            return []

        if self._layer_group is None:
            self._collectives.run(split, ())
        assert self._layer_group is not None
        return self._layer_group

    @staticmethod
    def _twin_of(group: plait.Group) -> plait.Group:
        twin = group.split(0)
        assert twin is not None
        return twin

    def shutdown(self) -> None:
        self._close(None)

    def abort(self) -> None:
        self._close(_GRACE_SECONDS)

    def _close(self, seconds: float | None) -> None:
        atexit.unregister(self.abort)
        if os.getpid() != self._process:
            return  # a forked child is no member
        self._messages.close(seconds)
        if self._layer_group is not None:
            self._layer_group.close()
        self._collectives.close(seconds)

    def set_timeout(self, timeout: timedelta) -> None:
        raise plait.Error("set_timeout: a group keeps the time-out that it was made with")

    # torch's own class keeps all that follows in a backend object, which this group has none of.

    def _get_backend(self, device: torch.device) -> Any:
        if device.type != "cpu":
            raise plait.Error(f"the plait backend takes CPU tensors, not {device.type} ones")
        return self

    get_backend = _get_backend

    @property
    def _device_types(self) -> list[torch.device]:
        # None while torch sets the group up, or it would attach its flight recorder to a backend.
        return [torch.device("cpu")] if self in dist.distributed_c10d._world.pg_map else []

    def get_group_store(self) -> dist.Store:
        return self._store

    def getBackendName(self) -> str:
        return "plait"

    def getGroupName(self) -> Any:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, desc: str) -> None:
        self._description = desc

    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)
    _set_group_name = setGroupName
    _set_group_desc = setGroupDesc
