"""Keeps torch.compile out of the backend."""

from types import FunctionType
from typing import TypeVar

from torch._C._dynamo import eval_frame

_Class = TypeVar("_Class", bound=type)


def uncompiled(cls: _Class) -> _Class:
    """For methods that C++ calls from within a compiled model, as DDP's reducer does.

    torch.compiler.disable would do the same, but costs each call a microsecond and each process
    the seconds that importing the compiler takes.
    """
    skip = eval_frame._FrameAction.SKIP
    for member in vars(cls).values():
        if isinstance(member, FunctionType):
            eval_frame.set_code_exec_strategy(
                member.__code__, eval_frame._FrameExecStrategy(skip, skip)
            )
    return cls
