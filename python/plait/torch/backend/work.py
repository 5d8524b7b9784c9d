"""Asynchronous calls: their handles, and the thread that advances them."""

import abc
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch.distributed import Work

import plait
from plait.torch.backend.uncompiled import uncompiled

# Takes the group and a call's arguments, and returns the tensors that it wrote.
Body = Callable[..., list[torch.Tensor]]


@uncompiled
class Call(Work):
    """The handle of one call. Whichever thread waits for it may also be the one that runs it."""

    def __init__(self, worker: "Worker", name: str, peer: int = -1) -> None:
        super().__init__()
        self.name = name
        self.peer = peer
        self.is_done = False
        self._worker = worker
        self._tensors: list[torch.Tensor] = []
        self._error: BaseException | None = None
        self._promises: list[torch.futures.Future[Any]] = []
        self._latch = threading.Lock()
        self._latch.acquire()

    def finish(self, tensors: list[torch.Tensor], error: BaseException | None = None) -> None:
        self._tensors, self._error, self.is_done = tensors, error, True
        self._latch.release()
        if self._promises:
            self._keep_promises()

    def _keep_promises(self) -> None:
        while True:
            try:
                promise = self._promises.pop()
            except IndexError:
                return
            promise.set_result(None)

    def sleep_until_done(self, seconds: float | None) -> bool:
        """Returns whether it is."""
        if not self.is_done and self._latch.acquire(
            timeout=-1 if seconds is None else max(seconds, 0)
        ):
            self._latch.release()
        return self.is_done

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self.is_done:
            self._worker.wait_for(self, timeout.total_seconds() if timeout else None)
        if self._error is not None:
            raise self._error
        return True

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._tensors

    def get_future(self) -> Any:
        promise: torch.futures.Future[Any] = torch.futures.Future()
        # An error reaches C++ callers, such as DDP's reducer, only if a callback raises it.
        future = promise.then(self._result_after)
        self._promises.append(promise)
        if self.is_done:
            self._keep_promises()
        return future

    def _result_after(self, promise: object) -> list[torch.Tensor]:
        return self.result()

    def is_completed(self) -> bool:
        return self.is_done

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def source_rank(self) -> int:
        return self.peer

    _source_rank = source_rank


class Worker(abc.ABC):
    """Owns a group. Any thread that holds `turn` may use it, and a background one does by default.

    A thread that waits takes the turn if it can, which saves two switches between threads.
    """

    def __init__(self, group: plait.Group) -> None:
        self.group = group
        self.turn = threading.RLock()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._is_closed = False

    @abc.abstractmethod
    def is_busy(self) -> bool: ...

    @abc.abstractmethod
    def step(self) -> None:
        """Advances the unfinished calls. The caller holds the turn."""

    @abc.abstractmethod
    def wait_for(self, call: Call, seconds: float | None) -> None:
        """Returns when the call is done, or raises when the time is up."""

    def check_open(self, name: str) -> None:
        if self._is_closed:
            raise plait.Error(f"{name}: this process group has been destroyed")

    def wake(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="plait", daemon=True)
            self._thread.start()
        self._bell.put(True)

    def _serve(self) -> None:
        while self._bell.get():
            while self.is_busy():
                with self.turn:
                    if self.is_busy():
                        self.step()

    def close(self, seconds: float | None) -> None:
        """Leaves the group, unless its calls need longer than this to finish."""
        self._is_closed = True
        self._bell.put(False)
        if self._thread not in (None, threading.current_thread()):
            self._thread.join(seconds)
        if self.turn.acquire(timeout=-1 if seconds is None else 0):
            try:
                self.group.close()
            finally:
                self.turn.release()


class Collectives(Worker):
    """Runs collectives in the order of their calls."""

    def __init__(self, group: plait.Group) -> None:
        super().__init__(group)
        self._queue: deque[tuple[Call, Body, Sequence[Any]]] = deque()
        self._thread_in_callback: int | None = None

    def run(self, body: Body, arguments: Sequence[Any]) -> None:
        with self.turn:
            while self._queue and self._thread_in_callback is None:
                self.step()
            self._execute(body, arguments)

    def submit(self, body: Body, arguments: Sequence[Any]) -> Call:
        self.check_open(body.__name__)
        call = Call(self, body.__name__)
        # A future's callback may start a call and wait for it, as PowerSGD's does. Running that at
        # once also gives it the same place in the order on every rank.
        if self._thread_in_callback == threading.get_ident():
            self._complete(call, body, arguments)
        else:
            self._queue.append((call, body, arguments))
            self.wake()
        return call

    def is_busy(self) -> bool:
        return bool(self._queue)

    def step(self) -> None:
        self._complete(*self._queue.popleft())

    def wait_for(self, call: Call, seconds: float | None) -> None:
        if seconds is None and self.turn.acquire(blocking=False):
            try:
                while not call.is_done:
                    self.step()
            finally:
                self.turn.release()
        if not call.sleep_until_done(seconds):
            raise plait.Error(f"{call.name}: rank {self.group.rank} timed out after {seconds} s")

    def _execute(self, body: Body, arguments: Sequence[Any]) -> list[torch.Tensor]:
        try:
            return body(self.group, *arguments)
        except plait.Error:
            raise
        except Exception as error:
            self.group.refuse(f"{body.__name__}: {error}")

    def _complete(self, call: Call, body: Body, arguments: Sequence[Any]) -> None:
        tensors, failure = [], None
        try:
            tensors = self._execute(body, arguments)
        except BaseException as error:
            failure = error
        outer, self._thread_in_callback = self._thread_in_callback, threading.get_ident()
        try:
            call.finish(tensors, failure)
        finally:
            self._thread_in_callback = outer
        if isinstance(failure, KeyboardInterrupt):
            raise failure
