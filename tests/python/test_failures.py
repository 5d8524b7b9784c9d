"""No hang, and nothing left behind."""

import os
import pathlib
import random
import signal
import subprocess
import sys
import threading
import time
import uuid

import numpy as np
import plait
import pytest
from ranks import errors_of, finish, launch_command, lines_of, on_ranks, python_command

ONES = np.ones(4096, np.float32)
GROUPS = [2, "aa", "ab"]


@pytest.mark.parametrize("where", GROUPS)
@pytest.mark.usefixtures("device")
def test_sizes_disagree(where):
    def body(group):
        group.barrier()
        group.all_reduce(ONES[: 4094 if group.rank else 4096])

    assert errors_of(where, body) == 2 * [
        "all_reduce: rank 1 passed 4094 float32 values but rank 0 passed 4096"
        " (call 2 on this group)"
    ]


@pytest.mark.parametrize("where", [3, "aaa", "aab", "abc", "ABA"])
@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        (lambda g: g.all_reduce(ONES), lambda g: g.barrier(), "rank 2 called barrier but rank"),
        (lambda g: g.all_reduce(ONES), lambda g: g.split(0), "rank 2 called split but rank"),
        (lambda g: g.all_reduce(ONES), lambda g: g.all_reduce(ONES, "max"), "op=max"),
        (lambda g: g.all_reduce(ONES), lambda g: g.all_reduce(ONES.view("i4")), "dtype int32"),
        (lambda g: g.all_reduce(ONES), lambda g: g.all_reduce(np.ones(1 << 20, "f4")), "1048576"),
        (lambda g: g.all_reduce(ONES), lambda g: g.all_reduce(ONES, algorithm="ring"), "algorithm"),
        (lambda g: g.broadcast(ONES, 0), lambda g: g.broadcast(ONES, 2), "root=2"),
        (lambda g: g.scatter(ONES, 0), lambda g: g.scatter(ONES.reshape(-1, 2), 0), "rows of 2"),
        (
            lambda g: g.reduce_scatter(ONES, counts=[4094, 1, 1]),
            lambda g: g.reduce_scatter(ONES, counts=[1, 4094, 1]),
            "counts",
        ),
    ],
)
@pytest.mark.usefixtures("device")
def test_calls_that_differ_are_an_error_on_every_rank_even_the_root(where, usual, odd, words):
    for message in errors_of(where, lambda g: odd(g) if g.rank == 2 else usual(g)):
        assert words in message


@pytest.mark.parametrize("where", GROUPS)
def test_one_rank_receives_while_the_other_reduces(where):
    def body(group):
        group.recv(ONES.copy(), 0) if group.rank else group.all_reduce(ONES)

    for message in errors_of(where, body, timeout=1 if where == "ab" else None):
        assert ("timed out" if where == "ab" else "has called a collective instead") in message


@pytest.mark.parametrize("where", GROUPS)
def test_a_message_of_the_wrong_size(where):
    def body(group):
        group.recv(np.ones(4094, "f4"), 0) if group.rank else group.send(ONES, 1)
        group.barrier()

    for message in errors_of(where, body):
        assert "rank 0 sent 4096 float32 values but rank 1 expected 4094" in message


@pytest.mark.parametrize("where", [3, "aaa", "aab"])
def test_a_time_out_names_the_late_rank_and_ends_the_group(where):
    others_failed = threading.Barrier(3)

    def body(group):
        if group.rank == 2:
            others_failed.wait()
        with pytest.raises(plait.Error, match="timed out after 1 s, waiting for rank 2"):
            for _ in range(2):  # the late rank may still find all that its first call needs
                group.all_reduce(ONES)
        if group.rank != 2:
            others_failed.wait()
        with pytest.raises(plait.Error, match=r"barrier: this group can no longer be used.*rank 2"):
            group.barrier()

    on_ranks(where, body, timeout=1)


@pytest.mark.parametrize("where", [3, "aaa", "abc", "ABC"])
@pytest.mark.usefixtures("device")
def test_a_rank_that_leaves_is_named(where):
    messages = errors_of(where, lambda g: g.rank == 1 or g.all_reduce(ONES), timeout=None)
    assert [m and "rank 1 exited or was killed" in m for m in messages] == [True, None, True]


def test_spawn_raises_the_first_failure_from_a_subgroup_too():
    def body(group):
        inner = group.split(0)
        if group.rank == 1:
            raise KeyError("the cause")
        inner.barrier()

    with pytest.raises(KeyError, match="the cause"):
        plait.spawn(3, body, timeout=None)


def test_a_finished_rank_may_leave_while_others_talk():
    def body(group):
        group.barrier()
        if group.rank == 0:
            time.sleep(0.1)
            group.send(ONES, 1)
        elif group.rank == 1:
            assert group.recv(np.zeros(4096, "f4"), 0).all()

    on_ranks("aaa", body)


def test_two_threads_cannot_call_one_group():
    may_go_on = threading.Event()

    def body(group):
        if group.rank == 1:
            may_go_on.wait()
            return group.barrier()
        messages = []

        def enter():
            try:
                group.barrier()
            except plait.Error as error:
                messages.append(str(error))
                may_go_on.set()

        other = threading.Thread(target=enter)
        other.start()
        enter()
        other.join()
        return messages

    (message,) = plait.spawn(2, body)[0]
    assert "another thread is in a call on this group" in message


def leftovers():
    sockets = pathlib.Path("/proc/net/unix").read_text()
    return {word for word in sockets.split() if word.startswith("@plait-")}


KILL_TRIAL = """
    import threading
    victim, delay = int(os.environ["VICTIM"]), float(os.environ["DELAY"])
    def die():
        say("killed", time.monotonic())
        os.kill(os.getpid(), signal.SIGKILL)
    if int(os.environ["RANK"]) == victim:
        die() if delay < 0 else threading.Timer(delay, die).start()
    began = time.monotonic()
    try:
        group = plait.init(timeout=None)
        x = np.ones(100_000, np.float32)
        while True:
            group.all_reduce(x)
            group.broadcast(x[:9], 0)
    except plait.Error as error:
        say("raised", time.monotonic(), began, error)
"""


def test_survivors_of_a_killed_rank_raise_within_two_seconds():
    rng = random.Random(0)
    before = leftovers()
    for trial in range(int(os.environ.get("PLAIT_KILL_TRIALS", 8))):
        ranks = rng.randint(2, 4)
        victim = rng.randrange(ranks)
        delay = -1 if trial % 8 == 0 else 10 ** rng.uniform(-4, -0.5)
        done = finish(launch_command(ranks, KILL_TRIAL), VICTIM=str(victim), DELAY=str(delay))
        assert done.returncode == 128 + signal.SIGKILL
        killed, *raised = sorted(line.split(maxsplit=3) for line in done.stdout.splitlines())
        assert len(raised) == ranks - 1, done.stdout + done.stderr
        for _, when, began, message in raised:
            assert float(when) - max(float(killed[1]), float(began)) < 2
            assert str(victim) in message.split("(call")[0], message
    assert leftovers() <= before
    assert [name for name in os.listdir("/dev/shm") if "plait" in name] == []


def test_a_forked_child_neither_hides_a_death_nor_uses_the_group():
    script = """
        group = plait.init(timeout=None)
        if group.rank == 1:
            ready, told = os.pipe()
            if os.fork() == 0:
                try:
                    group.barrier()
                except plait.Error as error:
                    say(error)
                os.write(told, b"x")
                time.sleep(60)
            os.read(ready, 1)
            os._exit(3)
        try:
            group.barrier()
        except plait.Error as error:
            say(error)
    """
    done = finish(launch_command(2, script), timeout=30)
    assert done.returncode == 3
    assert sorted(done.stdout.splitlines()) == [
        "barrier: rank 1 exited or was killed (call 1 on this group)",
        "barrier: this group belongs to the process that this one was forked from",
    ]


@pytest.mark.parametrize(
    "wait",
    [
        "plait.connect(0, 2, job, timeout=None)",
        "plait.connect(1, 2, job, timeout=None)",
        "plait.spawn(2, lambda g: g.recv(np.ones(1), 1 - g.rank), timeout=None)",
        """(threading.Thread(target=lambda: kept.append(plait.connect(1, 2, job))).start()
                or plait.connect(0, 2, job, timeout=None).barrier())""",
    ],
)
def test_ctrl_c_ends_a_wait(wait):
    script = f"""
        import threading
        job, kept = {uuid.uuid4().hex!r}, []
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {wait}
        except KeyboardInterrupt:
            say("interrupted")
    """
    assert lines_of(finish(python_command(script), timeout=30)) == ["interrupted"]


def test_a_rank_that_never_joins_is_named():
    with pytest.raises(plait.Error, match=r"ranks 1 and 2 did not join within 0\.1 s"):
        plait.connect(0, 3, uuid.uuid4().hex, timeout=0.1)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_another_user_cannot_join():
    # The stranger even knows the socket's name, and the message that a rank would send.
    script = """
        import socket, struct, threading
        own = lambda: {os.readlink(e.path) for e in os.scandir("/proc/self/fd")}
        def visit():
            time.sleep(0.3)
            mine = own()
            rows = [line.split() for line in open("/proc/net/unix")]
            (name,) = [row[-1] for row in rows if f"socket:[{row[6]}]" in mine and len(row) == 8]
            if os.fork() == 0:
                os.setuid(65534)
                with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
                    stranger.connect(name.replace("@", "\\0"))
                    try:
                        stranger.send(struct.pack("32sii128x", plait.__version__.encode(), 1, 2))
                        say("files:", socket.recv_fds(stranger, 2000, 4)[1])
                    except (BrokenPipeError, ConnectionResetError):
                        say("files:", [])
                os._exit(0)
            os.wait()
        threading.Thread(target=visit).start()
        try:
            plait.connect(0, 2, str(os.getpid()), timeout=2)
        except plait.Error as error:
            say(error)
    """
    assert lines_of(finish(python_command(script))) == [
        "connect: rank 1 did not join within 2 s",
        "files: []",
    ]


def test_ranks_die_with_their_launcher():
    command = launch_command(2, "plait.init().barrier(); say('up'); time.sleep(60)")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=sys.stderr) as launcher:
        assert [launcher.stdout.readline() for _ in range(2)] == [b"up\n"] * 2
        launcher.kill()
        # The pipe closes only when every rank has gone.
        assert launcher.communicate(timeout=20)[0] == b""
