"""send and recv. They have a group of their own, so they may be pending across collectives."""

import itertools
import time

import torch

import plait
from plait._core.torch_support import Postbox
from plait.torch.backend.work import Call, Worker

ANY_PEER = -1


class Messages(Worker):
    def __init__(self, group: plait.Group, timeout: float) -> None:
        super().__init__(group)
        self._postbox = Postbox(group)
        self._timeout = timeout
        # Only a wait may time out: a receive can be posted long before its message is sent.
        self._longest_step = timeout / 2
        self._tickets = itertools.count()
        # By ticket: a call, its tensor, and that or a dense copy.
        self._pending: dict[int, tuple[Call, torch.Tensor, torch.Tensor]] = {}

    def post(self, name: str, tensors: list[torch.Tensor], peer: int, tag: int) -> Call:
        self.check_open(name)
        if len(tensors) != 1 or tensors[0].layout != torch.strided:
            raise plait.Error(f"{name}: it takes a list of one tensor, which is not sparse")
        call, ticket = Call(self, name, peer), next(self._tickets)
        dense = tensors[0].contiguous().resolve_conj().resolve_neg()
        self._pending[ticket] = call, tensors[0], dense
        try:
            self._postbox.post(ticket, name == "send", peer, tag, dense)
        except plait.Error:
            self._pending.pop(ticket, None)
            raise
        if self.turn.acquire(blocking=False):
            try:
                self._deliver(0)
            finally:
                self.turn.release()
        if not call.is_done:
            self.wake()
        return call

    def is_busy(self) -> bool:
        return bool(self._pending)

    def step(self) -> None:
        self._deliver(self._longest_step)

    def wait_for(self, call: Call, seconds: float | None) -> None:
        seconds = self._timeout if seconds is None else seconds
        deadline = time.monotonic() + seconds
        if self.turn.acquire(blocking=False):
            try:
                while not call.is_done and (left := deadline - time.monotonic()) > 0:
                    self._deliver(min(left, self._longest_step))
            finally:
                self.turn.release()
        if not call.sleep_until_done(deadline - time.monotonic()):
            peer = "any rank" if call.peer == ANY_PEER else f"rank {call.peer}"
            raise plait.Error(
                f"{call.name}: rank {self.group.rank} timed out after {seconds:g} s, "
                f"waiting for {peer}"
            )

    def close(self, seconds: float | None) -> None:
        self._is_closed = True
        self._postbox.interrupt()
        super().close(seconds)

    def _deliver(self, seconds: float) -> None:
        try:
            if self._is_closed:
                self.group.close()  # so that it lets go of the pending tensors
                self.check_open("send and recv")
            receipts = self._postbox.deliver(seconds)
        except plait.Error as error:
            while self._pending:
                self._pending.popitem()[1][0].finish([], error)
            return
        for ticket, peer in receipts:
            call, tensor, dense = self._pending.pop(ticket)
            call.peer = peer
            try:
                if dense is not tensor and call.name == "recv":
                    # In this mode, parameters and tensors that were made in it can both be written.
                    with torch._C._InferenceMode(True):
                        tensor.copy_(dense)
            except RuntimeError as error:
                call.finish([], plait.Error(f"recv: {error}"))
            else:
                call.finish([tensor])
