"""What a survey's cases have in common."""

import itertools
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch


class Case(NamedTuple):
    name: str
    own: Callable[[], Any]
    peer: Callable[[], Any]
    peer_name: str
    # Whether the peer computes the same thing. If not, it is a limit, such as a copy.
    is_same: bool = True


# The bounds of the rows, and then of the sides in turn.
SIZES = {
    "tiny": [(2, 7), (8, 60)],
    "large": [(40, 200), (500, 1500)],
    "few rows": [(1, 8), (100, 1500)],
    "middling": [(8, 100), (40, 250)],
    "narrow": [(100, 500), (2, 24), (300, 1500)],
    "shallow": [(100, 500), (300, 1500), (2, 24)],
}


class Draw:
    """Random sizes and operands, the same on every rank but for their values."""

    def __init__(
        self, seed: int, size: str, interface: str, rows_by: float = 1, sides_by: float = 1
    ) -> None:
        self.random, self.interface = random.Random(seed), interface
        self.row_bounds, self.side_bounds = SIZES[size][0], itertools.cycle(SIZES[size][1:])
        self.rows_by, self.sides_by = rows_by, sides_by

    def rows(self) -> int:
        return round(self.random.randint(*self.row_bounds) * self.rows_by)

    def side(self) -> int:
        return round(self.random.randint(*next(self.side_bounds)) * self.sides_by)

    def given(self, tensor: torch.Tensor) -> Any:
        """The tensor's own memory, as the kind of array that is being surveyed."""
        if self.interface != "NumPy":
            return tensor
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return tensor.numpy()


def tensor(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    """Small whole numbers, so that every library gets the same sums."""
    return torch.randint(-2, 3, shape).to(dtype)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def check(case: Case) -> None:
    def values(result: Any) -> np.ndarray:
        if isinstance(result, list):
            return np.concatenate([values(each).ravel() for each in result])
        return (
            result.to(torch.complex128).numpy()
            if torch.is_tensor(result)
            else result.astype(complex)
        )

    own = case.own()
    own = None if own is None or not case.is_same else values(own)
    peer = case.peer()
    if own is not None:
        # A peer may round each step to 16 bits.
        scale = abs(own).max(initial=0)
        np.testing.assert_allclose(own, values(peer), atol=scale / 64, err_msg=case.name)
