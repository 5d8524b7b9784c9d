"""Runs a test that was written for the CPU on a GPU.

Each call gets copies of its arrays there, with the same strides, alignment and overlaps. What it
changes in them, and its results, are copied back.
"""

import contextlib
import ctypes
import functools
import sys

import numpy as np
import plait
import pytest
from gpu_arrays import DTYPES, IS_SIMULATED, NARROW_CODES, GpuArray, Memory, copy, this_thread
from layer_cases import LAYERS

FUNCTIONS = ["linear", "grouped_linear", "matmul", "grouped_matmul", "addr", "shard"]
COLLECTIVES = ["all_reduce", "reduce", "reduce_scatter", "all_gather", "broadcast", "scatter"]
METHODS = [*COLLECTIVES, "gather", "all_to_all", "run", "shard", *LAYERS]
ALIGNMENT = 256


def is_torch(value):
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_numpy(value):
    """The same memory, or None for what has no counterpart on a GPU."""
    if is_torch(value):
        name = str(value.dtype).removeprefix("torch.")
        torch = sys.modules["torch"]
        if value.dtype.is_floating_point and value.itemsize < 4:
            value = value.detach().view(torch.int16 if value.itemsize == 2 else torch.int8)
        return value.detach().numpy().view(name)
    if isinstance(value, np.ndarray) and value.dtype in DTYPES and value.flags.aligned:
        return value
    return None


def as_torch(values):
    torch = sys.modules["torch"]
    bits = values.view(f"i{values.itemsize}") if values.dtype in NARROW_CODES else values
    return torch.from_numpy(bits).view(getattr(torch, values.dtype.name))


def walk(value, leaf):
    if isinstance(value, dict):
        return {key: walk(each, leaf) for key, each in value.items()}
    if isinstance(value, list | tuple):
        changed = [walk(each, leaf) for each in value]
        is_same = all(new is old for new, old in zip(changed, value, strict=True))
        return value if is_same else type(value)(changed)
    return leaf(value)


class Region:
    """Host bytes, and their copy on the GPU."""

    def __init__(self, begin, end):
        self.host = np.ctypeslib.as_array((ctypes.c_uint8 * (end - begin)).from_address(begin))
        self.before, self.memory = self.host.copy(), Memory(begin % ALIGNMENT + end - begin)
        self.begin, self.end, self.address = begin, end, self.memory.address + begin % ALIGNMENT
        copy(self.address, self.before.ctypes.data, end - begin, self.memory.device)

    def bring_back(self):
        after = np.empty_like(self.before)
        copy(after.ctypes.data, self.address, len(after), self.memory.device)
        np.copyto(self.host, after, where=after != self.before)


def regions_of(arrays):
    spans = []
    for begin, end in sorted(map(np.lib.array_utils.byte_bounds, arrays)):
        if spans and begin <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([begin, max(begin, end)])
    return [Region(*span) for span in spans]


def call_on_gpu(function, arguments, remakers):
    arrays, first = [], []

    def note(value):
        if (array := as_numpy(value)) is not None:
            first.append(value)
            arrays.extend([array] if array.size else [])
        return value

    walk(arguments, note)
    regions, originals = regions_of(arrays), {}

    def there(value):
        if isinstance(value, plait.PackedWeight) and id(value) in remakers:
            return remakers[id(value)][1](this_thread.device)
        if (array := as_numpy(value)) is None:
            return value
        start, address = array.ctypes.data, 0
        for region in regions:
            if region.begin <= start < region.end:
                address = region.address + start - region.begin
        strides = [stride // array.itemsize for stride in array.strides]
        place = regions, address, this_thread.device
        mirror = GpuArray(*place, array.dtype, array.shape, strides, array.flags.writeable)
        originals[mirror] = value
        return mirror

    def here(value):
        if not isinstance(value, GpuArray):
            return value
        if value in originals:
            return originals[value]
        return as_torch(value.read()) if is_torch(first[0]) else value.read()

    try:
        positional, keywords = walk(arguments, there)
        return walk(function(*positional, **keywords), here)
    finally:
        for region in regions:
            region.bring_back()


@contextlib.contextmanager
def installed(monkeypatch):
    # A weight that was packed for one GPU is packed again for a rank on another.
    remakers = {}

    def mirrored(function):
        return lambda *given, **keywords: call_on_gpu(function, (given, keywords), remakers)

    def remakeable(function):
        def make(*given, **keywords):
            on = functools.cache(lambda _device: function(*given, **keywords))
            weight = on(this_thread.device)
            remakers[id(weight)] = weight, on
            return weight

        return make

    def connect(rank, *others, original=plait.connect, **keywords):
        if not IS_SIMULATED:
            pytest.skip("threads that act as processes cannot open each other's GPU memory")
        this_thread.device = rank
        return original(rank, *others, **keywords)

    for name in FUNCTIONS:
        monkeypatch.setattr(plait, name, mirrored(getattr(plait, name)))
    for name in ("pack", "quantize"):
        monkeypatch.setattr(plait, name, remakeable(mirrored(getattr(plait, name))))
    for name in METHODS:
        monkeypatch.setattr(plait.Group, name, mirrored(getattr(plait.Group, name)))
    monkeypatch.setattr(plait, "connect", connect)
    yield
    # Freeing one waits for its GPU. In a later test that could hold the GIL that a peer needs.
    remakers.clear()
