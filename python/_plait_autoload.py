"""Runs at every `import torch`, so it only names the backend. Plait loads on first use."""

import contextlib
from typing import Any


def _create(*arguments: Any) -> Any:
    from plait.torch.backend import ProcessGroup

    return ProcessGroup(*arguments)


def register() -> None:
    # Whatever this torch lacks, importing it must still work.
    with contextlib.suppress(Exception):
        from torch.distributed import Backend

        Backend.register_backend("plait", _create, devices=["cpu"])
