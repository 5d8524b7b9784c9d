"""Carries a group's bytes between hosts, on Gloo's send and recv."""

import collections
import contextlib
import queue
import threading
import time
from datetime import timedelta
from typing import Any, Literal

import torch
import torch.distributed as dist

# The group keeps the time itself, and a wait that timed out would close all of Gloo's connections.
_NO_LIMIT = timedelta(days=10_000)
_UNUSED_TAG = 2**30
_CLOSE_SECONDS = 1


class _Transfer:
    """A peer that leaves in good order breaks transfers just as one that dies does.

    So only the receive of its farewell reports an error. Any other broken receive stays open, for
    the group to explain, and a broken send counts as done.
    """

    def __init__(self, peer: int, kind: Literal["send", "recv", "farewell"]) -> None:
        self.peer = peer
        self.kind = kind
        self.work: Any = None
        self.has_arrived = False
        self.error: RuntimeError | None = None

    def done(self) -> bool:
        return self.has_arrived or (self.error is not None and self.kind != "recv")

    def result(self) -> None:
        if self.error is not None and self.kind == "farewell":
            raise RuntimeError(f"rank {self.peer} exited or was cut off: {self.error}")


class GlooTransport:
    """Gloo's transfers cannot be polled, so a thread waits for each one."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        self._store, self._rank, self._timeout = store, rank, timeout
        self._gloo: Any = dist.ProcessGroupGloo(store, rank, size, timeout)
        self._peers: set[int] = set()
        self._splits: collections.Counter[str] = collections.Counter()
        self._transfers: queue.SimpleQueue[_Transfer | None] = queue.SimpleQueue()
        self._idle: list[None] = []
        self._threads: list[threading.Thread] = []

    def start_send(self, peer: int, tag: int, data: memoryview) -> _Transfer:
        return self._start(self._gloo.send, _Transfer(peer, "send"), tag, data)

    def start_recv(self, peer: int, tag: int, data: memoryview) -> _Transfer:
        # A group's first receive from a peer is for its farewell, and stays open until then.
        transfer = _Transfer(peer, "recv" if peer in self._peers else "farewell")
        self._peers.add(peer)
        return self._start(self._gloo.recv, transfer, tag, data)

    def split(self, ranks: list[int]) -> "GlooTransport":
        name = str(ranks)
        self._splits[name] += 1
        store = dist.PrefixStore(f"{name} {self._splits[name]}", self._store)
        return GlooTransport(store, ranks.index(self._rank), len(ranks), self._timeout)

    def close(self, buffers: object, failed: bool) -> None:
        # Gloo cannot cancel a transfer, but a wait that times out ends them all.
        for peer in self._peers:
            with contextlib.suppress(RuntimeError):
                self._gloo.recv([torch.empty(1)], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))
        for _ in self._threads:
            self._transfers.put(None)
        # Gloo never ends the wait for a transfer that was under way when its connection broke.
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in self._threads:
            thread.join(deadline - time.monotonic())
        self._gloo = None

    def _start(self, start: Any, transfer: _Transfer, tag: int, data: memoryview) -> _Transfer:
        tensor = torch.frombuffer(data, dtype=torch.uint8) if len(data) else torch.empty(0)
        try:
            transfer.work = start([tensor], transfer.peer, tag)
        except RuntimeError as error:
            transfer.error = error
            return transfer
        if self._idle:
            self._idle.pop()
        else:
            self._threads.append(threading.Thread(target=self._serve, name="plait", daemon=True))
            self._threads[-1].start()
        self._transfers.put(transfer)
        return transfer

    def _serve(self) -> None:
        while transfer := self._transfers.get():
            try:
                transfer.work.wait(_NO_LIMIT)
                transfer.has_arrived = True
            except RuntimeError as error:
                transfer.error = error
            transfer.work = None
            self._idle.append(None)
