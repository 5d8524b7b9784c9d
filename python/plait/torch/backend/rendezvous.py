"""Forms a group of the ranks that share one of torch's stores."""

import os
import secrets
from typing import Any

import torch.distributed as dist

import plait
from plait._core.torch_support import Listener, own_address

# Gloo's, so that a cluster which is set up for that needs no change.
_INTERFACE = "GLOO_SOCKET_IFNAME"


def connect(store: dist.Store, rank: int, size: int, timeout: float) -> plait.Group:
    names = [f"plait/{peer}" for peer in range(size)]
    store.set(names[rank], f"{secrets.token_hex(16)} {plait.host_identity()}")
    jobs, hosts = zip(*(store.get(name).decode().split(" ", 1) for name in names), strict=True)
    transport = None
    if len(set(hosts)) > 1:
        transport = _open_sockets(dist.PrefixStore(jobs[0], store), rank, hosts, timeout)
    group = plait.connect(rank, size, jobs[0], hosts, transport, timeout)
    # A later group may get the same part of the same store, and must not read these. The split
    # that follows holds every rank until they are gone.
    group.barrier()
    store.delete_key(names[rank])
    return group


def _open_sockets(store: dist.Store, rank: int, hosts: tuple[str, ...], timeout: float) -> Any:
    interface = os.environ.get(_INTERFACE, "").split(",")[0]
    card: Any = b""
    try:
        try:
            listener = Listener(own_address(interface or None))
            card = listener.card
        finally:
            store.set(str(rank), card)  # an empty one tells the others not to wait
        cards = [store.get(str(q)) if host != hosts[rank] else None for q, host in enumerate(hosts)]
        return listener.connect(rank, cards, timeout)
    except plait.Error as error:
        raise plait.Error(
            f"init_process_group: {error}. Between hosts, each rank listens on the interface that "
            f"{_INTERFACE} names, or else at the address of its host's name"
        ) from None
