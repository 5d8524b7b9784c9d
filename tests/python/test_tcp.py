"""What is particular to the TCP transport. Other tests run on it wherever hosts are capitals."""

import contextlib
import gc
import os
import socket
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import plait
import pytest
from collective_cases import assert_same, data
from plait._core.torch_support import Listener, own_address
from ranks import errors_of, on_ranks

LOOPBACK = "127.0.0.1"
# A card is an address, a port and a secret.
PORT, SECRET = slice(64, 72), slice(72, None)


def port_of(listener):
    return int(listener.card[PORT].rstrip(b"\0"))


def open_files():
    return {int(name) for name in os.listdir("/proc/self/fd") if os.path.exists(f"/dev/fd/{name}")}


def throttle_one_way(files):
    for number in files:
        if stat.S_ISSOCK(os.fstat(number).st_mode):
            with socket.socket(fileno=os.dup(number)) as end, contextlib.suppress(OSError):
                if end.getsockname() < end.getpeername():  # a listener has no peer
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 << 10)


def test_an_input_is_not_written_over_while_it_is_being_sent():
    inputs, before = [data(rank, 2_000_000) for rank in range(2)], open_files()

    def body(group):
        group.barrier()
        if group.rank == 0:
            throttle_one_way(open_files() - before)
        group.barrier()
        x = inputs[group.rank].copy()
        assert_same(group.all_reduce(x, out=x, algorithm="one_shot"), sum(inputs))

    on_ranks("AB", body)


def test_mail_that_waits_for_its_receive_holds_up_no_collective():
    def body(group):
        if group.rank == 0:
            group.send(data(0, 1000), 1)
        assert group.all_reduce(np.ones(1)) == 2
        if group.rank == 1:
            assert_same(group.recv(np.empty(1000, np.float32), 0), data(0, 1000))

    on_ranks("AB", body)


def test_a_failure_gets_past_data_that_is_stuck():
    has_failed = threading.Event()

    def body(group):
        if group.rank == 1:
            has_failed.wait()
            group.barrier()
        try:
            group.send(np.zeros(64 << 20, np.uint8), 1)
        finally:
            has_failed.set()

    assert all("rank 0 timed out" in message for message in errors_of("AB", body, timeout=0.3))


def test_groups_leave_no_socket_open():
    def body(group):
        for _ in range(5):
            assert group.split(0).all_reduce(np.ones(1)) == 3

    gc.collect()
    before = open_files()
    on_ranks("ABA", body)
    gc.collect()
    assert open_files() == before


def meet(listeners, cards, timeout):
    """The error of each of two ranks. cards[r] is the one that rank r calls."""

    def run(rank):
        try:
            return listeners[rank].connect(rank, [cards[rank], None][:: 1 if rank else -1], timeout)
        except plait.Error as error:
            return str(error)

    with ThreadPoolExecutor(2) as pool:
        return [each if isinstance(each, str) else None for each in pool.map(run, range(2))]


def test_a_stranger_does_not_disturb_a_meeting():
    listeners = [Listener(LOOPBACK) for _ in range(2)]
    address = LOOPBACK, port_of(listeners[0])
    with socket.create_connection(address), socket.create_connection(address) as talker:
        talker.sendall(b"GET / HTTP/1.0\r\n\r\n" * 9)
        socket.create_connection(address).close()
        assert meet(listeners, [listeners[1].card, listeners[0].card], 60) == [None, None]


def test_a_caller_without_the_secret_is_not_let_in():
    listeners = [Listener(LOOPBACK) for _ in range(2)]
    forged = bytearray(listeners[0].card)
    forged[SECRET] = listeners[1].card[SECRET]
    errors = meet(listeners, [listeners[1].card, bytes(forged)], 0.2)
    assert None not in errors
    assert any("did not connect within 0.2 s" in error for error in errors)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_has_gone_is_named_at_once(rank):
    listener, gone = Listener(LOOPBACK), Listener(LOOPBACK)
    cards = [gone.card, gone.card]
    cards[rank], port = None, port_of(gone)
    del gone
    text = f"with rank {1 - rank} at 127.0.0.1 port {port}: Connection refused"
    with pytest.raises(plait.Error, match=text):
        listener.connect(rank, cards, 1000)


def test_an_interface_gives_its_address():
    assert own_address("lo") == LOOPBACK
    assert own_address(None) == socket.gethostname()
    with pytest.raises(plait.Error, match="no network interface named 'absent'"):
        own_address("absent")
