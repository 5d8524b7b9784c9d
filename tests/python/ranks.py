"""Ways to run a test's body on several ranks."""

import collections
import os
import subprocess
import sys
import textwrap
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import plait
from plait._core.torch_support import Listener

TIMEOUT = 60


class Delivery:
    def __init__(self, queue=None, view=None):
        self.queue, self.view = queue, view

    def done(self):
        if self.view is not None and self.queue:
            self.view[:] = self.queue.popleft()
            self.view = None
        return self.view is None

    def result(self):
        pass


class QueueTransport:
    """Stands for a network between threads that act as processes."""

    def __init__(self, rank, ranks, queues, lock, context=()):
        self.rank, self.ranks, self.queues, self.lock = rank, ranks, queues, lock
        self.context, self.splits = context, collections.Counter()
        self.posted = collections.Counter()
        self.sent = collections.Counter()

    def _slot(self, sender, receiver, tag, counter):
        counter[sender, receiver, tag] += 1
        with self.lock:
            return self.queues[self.context, sender, receiver, tag, counter[sender, receiver, tag]]

    def start_send(self, peer, tag, view):
        self._slot(self.rank, self.ranks[peer], tag, self.sent).append(bytes(view))
        return Delivery()

    def start_recv(self, peer, tag, view):
        return Delivery(self._slot(self.ranks[peer], self.rank, tag, self.posted), view)

    def split(self, ranks):
        chosen = tuple(self.ranks[rank] for rank in ranks)
        self.splits[chosen] += 1
        context = (*self.context, chosen, self.splits[chosen])
        return QueueTransport(self.rank, chosen, self.queues, self.lock, context)

    def close(self, buffers, failed):
        pass


def on_hosts(hosts, body, timeout=TIMEOUT):
    """A letter for each rank's host. The ranks meet as processes do, and share no arrays.

    With capitals they talk over TCP, on the loopback interface.
    """
    job, size = uuid.uuid4().hex, len(hosts)
    queues, lock = collections.defaultdict(collections.deque), threading.Lock()
    failures = []

    listeners = [Listener("127.0.0.1") for _ in hosts if hosts.isupper()]

    def transport_of(rank):
        if not listeners:
            return QueueTransport(rank, range(size), queues, lock)
        cards = [listeners[q].card if hosts[q] != hosts[rank] else None for q in range(size)]
        return listeners[rank].connect(rank, cards, TIMEOUT)

    def run(rank):
        group = plait.connect(rank, size, job, list(hosts), transport_of(rank), timeout=timeout)
        try:
            return body(group)
        except BaseException as failure:
            failures.append(failure)
        finally:
            group.close()

    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(run, range(size)))
    if failures:
        raise failures[0]
    return results


def on_ranks(where, body, timeout=TIMEOUT):
    """A number of threads from `spawn`, or a string of hosts."""
    if isinstance(where, int):
        return plait.spawn(where, body, timeout=timeout)
    return on_hosts(where, body, timeout)


def size_of(where):
    return where if isinstance(where, int) else len(where)


def errors_of(where, body, timeout=TIMEOUT):
    """Each rank's message, or None where it raised none."""

    def run(group):
        try:
            body(group)
        except plait.Error as error:
            return str(error)

    return on_ranks(where, run, timeout)


PLAIT = [sys.executable, "-m", "plait"]
PRELUDE = """
import os, signal, sys, time
import numpy as np
import plait
def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())
"""


def python_command(script):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]


def launch_command(ranks, script):
    return [*PLAIT, "run", "-n", str(ranks), "--", *python_command(script)]


def finish(command, timeout=120, **environment):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, env=os.environ | environment
    )


def command(*arguments):
    """Runs `plait`."""
    return finish([*PLAIT, *map(str, arguments)])


def output_of(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def lines_of(done):
    return sorted(output_of(done).splitlines())
