"""Linear layers across ranks: tuned kernels and collectives, run as proved schedules."""

from plait._core import Error as Error
from plait._core import __version__ as __version__
from plait._core import num_threads as num_threads
from plait._core import set_num_threads as set_num_threads
from plait._core.groups import *  # noqa: F403
from plait._core.kernels import *  # noqa: F403
from plait._core.schedules import *  # noqa: F403


def __getattr__(name: str) -> object:
    # plait.torch imports PyTorch, so it waits for its first use.
    if name == "torch":
        return __import__("plait.torch").torch
    raise AttributeError(f"module 'plait' has no attribute {name!r}")
