"""The ranks that a layer spans."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

import plait
from plait.torch.backend import ProcessGroup

AnyGroup = plait.Group | dist.ProcessGroup | None
_Result = TypeVar("_Result")


def as_group(group: AnyGroup) -> plait.Group:
    """None stands for torch.distributed's default group if that is Plait's, else plait.init()."""
    if group is None:
        if not isinstance(dist.group.WORLD, ProcessGroup):
            return plait.init()
        group = dist.group.WORLD
    if isinstance(group, ProcessGroup):
        return group.layer_group()
    if not isinstance(group, plait.Group):
        raise plait.Error(
            "group must be a plait.Group or a process group of the backend 'plait', not "
            f"{type(group).__name__}"
        )
    return group


def before_collective(group: plait.Group, work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Does local work. If it fails, the ranks that wait for its result hear of that."""
    try:
        return work(*arguments)
    except plait.Error as error:
        if group.size == 1:
            raise
        group.refuse(str(error))
