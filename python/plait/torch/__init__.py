"""Plait for PyTorch: layers for inference, and `parallelize`, which puts them into a model."""

import _plait_autoload

from plait.torch.layers import ColumnParallelLinear, Linear, RowParallelLinear
from plait.torch.moe import MoE
from plait.torch.parallelize import parallelize

__all__ = [
    "ColumnParallelLinear",
    "Linear",
    "MoE",
    "RowParallelLinear",
    "parallelize",
]

# For a program that has turned torch's loading of entry points off.
_plait_autoload.register()
