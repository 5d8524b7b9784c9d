"""Runs a function on ranks that are processes, forked from one that has imported torch."""

import faulthandler
import multiprocessing
import os
import pickle
import tempfile
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["pytest", "plait.torch", "torch._dynamo", "torch.distributed.tensor"]
)


def _rank_main(folder, rank, hosts, timeout, body, arguments):
    os.environ.update(PLAIT_HOST=hosts[rank], GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(len(hosts)))
    torch.set_num_threads(1)
    faulthandler.dump_traceback_later(120, exit=True)  # shows where a rank hangs
    try:
        store = dist.FileStore(f"{folder}/store", len(hosts))
        limit = timedelta(seconds=timeout)
        dist.init_process_group("plait", None, limit, len(hosts), rank, store)
        outcome = True, body(rank, len(hosts), *arguments)
        dist.destroy_process_group()
    except BaseException:
        outcome = False, traceback.format_exc()
    Path(folder, str(rank)).write_bytes(pickle.dumps(outcome))


def on_processes(hosts, body, *arguments, timeout=60):
    """Each rank's body(rank, size, *arguments), or None if it died. A letter names its host."""
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            _context.Process(
                target=_rank_main, args=(folder, rank, hosts, timeout, body, arguments)
            )
            for rank in range(len(hosts))
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        files = [Path(folder, str(rank)) for rank in range(len(hosts))]
        finished = [file.exists() for file in files]
        outcomes = [pickle.loads(f.read_bytes()) if f.exists() else (True, None) for f in files]
    failures = [f"rank {rank}: {text}" for rank, (ok, text) in enumerate(outcomes) if not ok]
    assert not failures, "\n".join(failures)
    # Only a body that kills its own process may leave no outcome.
    assert [p.exitcode for p in processes] == [0 if done else -9 for done in finished]
    return [result for _, result in outcomes]


@pytest.fixture(autouse=True)
def one_torch_thread():
    """Ranks that are threads have a core each at most, where a pool of torch's would only spin."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)
