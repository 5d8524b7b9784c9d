"""Arrays on a GPU for the tests: DLPack tensors with any strides, on CUDA or on the simulator."""

import ctypes
import functools
import os
import threading
import weakref

import ml_dtypes
import numpy as np

PLUGIN = os.environ.get("PLAIT_CUDA_PLUGIN", "")
IS_SIMULATED = "simulator" in os.path.basename(PLUGIN)
CUDA, READ_ONLY, COPY_ANY_WAY = 2, 1, 4
CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
NARROW_CODES = {
    np.dtype(ml_dtypes.bfloat16): 4,
    np.dtype(ml_dtypes.float8_e4m3fn): 10,
    np.dtype(ml_dtypes.float8_e5m2): 12,
}
DTYPES = [*NARROW_CODES, *map(np.dtype, "?bBhHiIlLefdFD")]


@functools.cache
def runtime():
    """CUDA's runtime library, or the simulator's few functions of it. None without a GPU."""
    if IS_SIMULATED:
        return ctypes.CDLL(PLUGIN)
    if not PLUGIN:
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    return ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}")


def call(name, *arguments):
    assert getattr(runtime(), name)(*arguments) == 0, name


class ThisThread(threading.local):
    device = 0


this_thread = ThisThread()


def copy(to, source, size, device):
    """It waits for the default stream."""
    call("cudaSetDevice", device)
    pointers = map(ctypes.c_void_p, (to, source))
    call("cudaMemcpy", *pointers, ctypes.c_size_t(size), COPY_ANY_WAY)


class Memory:
    def __init__(self, size):
        self.device, pointer = this_thread.device, ctypes.c_void_p()
        call("cudaSetDevice", self.device)
        call("cudaMalloc", ctypes.byref(pointer), ctypes.c_size_t(max(size, 1)))
        self.address = pointer.value
        weakref.finalize(self, call, "cudaFree", pointer).atexit = False


class Description(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("axes", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("owner", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("description", Description),
    )


new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(Description), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def type_of(dtype):
    return NARROW_CODES.get(dtype, CODES.get(dtype.kind)), 8 * dtype.itemsize


class GpuArray:
    """Strides count elements."""

    def __init__(self, owner, address, device, dtype, shape, strides, writable=True):
        self.owner, self.address, self.device = owner, address, device
        self.dtype, self.shape, self.strides = dtype, tuple(shape), tuple(strides)
        dims = [(ctypes.c_int64 * len(shape))(*values) for values in (shape, strides)]
        description = Description(address, CUDA, device, len(shape), *type_of(dtype), 1, *dims)
        self.tensor = Versioned((1, 0), flags=READ_ONLY * (not writable), description=description)

    def __dlpack_device__(self):
        return CUDA, self.device

    def __dlpack__(self, stream, max_version):
        assert (stream, max_version) == (1, (1, 0))
        return new_capsule(ctypes.addressof(self.tensor), b"dltensor_versioned", None)

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, first_rows):
        shape = (first_rows.stop, *self.shape[1:])
        return GpuArray(self.owner, self.address, self.device, self.dtype, shape, self.strides)

    def read(self):
        """Of an array whose strides are not negative."""
        count = 1 + sum(
            (n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)
        )
        values = np.empty(count if all(self.shape) else 0, self.dtype)
        copy(values.ctypes.data, self.address, values.nbytes, self.device)
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, values, 0, strides).copy("K")

    def write(self, values):
        """Into a dense array."""
        values = np.ascontiguousarray(values, self.dtype)
        copy(self.address, values.ctypes.data, values.nbytes, self.device)


def to_gpu(values):
    values = np.array(values, order="C")
    memory, strides = Memory(values.nbytes), [s // values.itemsize for s in values.strides]
    array = GpuArray(memory, memory.address, memory.device, values.dtype, values.shape, strides)
    array.write(values)
    return array


def from_dlpack(exporter):
    """Plait makes its results with this, as it would with CuPy's."""
    capsule = exporter.__dlpack__(stream=None)
    given = open_capsule(capsule, b"dltensor").contents
    assert (given.device_type, given.device) == exporter.__dlpack_device__()
    assert given.device_type == CUDA
    dtype = next(dtype for dtype in DTYPES if type_of(dtype) == (given.code, given.bits))
    shape, strides = given.shape[: given.axes], given.strides[: given.axes]
    return GpuArray(capsule, given.data, given.device, dtype, shape, strides)
