"""Plait and its peers on one linear layer, each with its weights in its best form."""

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import plait
import torch
from timing import cold_copies

GROUP = 32
Tensor = torch.Tensor


@dataclass
class Entry:
    """call(x, weight) multiplies by one of `weights`, each of which stands for `values`."""

    name: str
    weights: Sequence[Any]
    call: Callable[[Tensor, Any], Tensor]
    values: Tensor
    x_dtype: torch.dtype = torch.float32
    # The error allowed, as a share of the result's root mean square.
    tolerance: float = 1e-4


@functools.cache
def library() -> ctypes.CDLL:
    path = Path(__file__).parents[2] / "build/peers/libpeers.so"
    if not path.exists():
        raise SystemExit("oneDNN and ggml are missing: run bench/kernels/fetch-peers")
    peers = ctypes.CDLL(str(path))
    text, pointer, integer = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64
    peers.onednn_peer.argtypes = [text, text, pointer, pointer] + [integer] * 4
    peers.ggml_peer.argtypes = [text, pointer] + [integer] * 3 + [ctypes.c_int]
    peers.peer_copy.argtypes = peers.peer_free.argtypes = [pointer]
    peers.peer_run.argtypes = [pointer] * 3
    peers.onednn_peer.restype = peers.ggml_peer.restype = peers.peer_copy.restype = pointer
    return peers


class Native:
    """A weight that oneDNN or ggml holds."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __del__(self) -> None:
        library().peer_free(self.handle)


def native(
    name: str, handle: int | None, m: int, values: Tensor, bits: float, **options: Any
) -> Iterator[Entry]:
    if handle is None:
        return
    first, run = Native(handle), library().peer_run
    out = torch.empty(m, len(values))
    address = out.data_ptr()

    def call(x: Tensor, weight: Native) -> Tensor:
        run(weight.handle, x.data_ptr(), address)
        return out

    copies = cold_copies(
        lambda: Native(library().peer_copy(first.handle)), int(values.numel() * bits / 8)
    )
    yield Entry(name, copies, call, values, **options)


def onednn(
    x_type: str, w_type: str, w: Tensor, m: int, scales: Tensor | None = None, **options: Any
) -> Iterator[Entry]:
    values, stored, groups = w.float(), w, 0
    if scales is not None:
        groups = scales.shape[1]
        values = values * scales.repeat_interleave(w.shape[1] // groups, 1)
        scales = scales.T.contiguous()
    if w_type == "s4":
        stored = (w[::2] & 15 | w[1::2] << 4).T.contiguous()
    handle = library().onednn_peer(
        x_type.encode(),
        w_type.encode(),
        stored.data_ptr(),
        None if scales is None else scales.data_ptr(),
        groups,
        m,
        *w.shape,
    )
    return native("oneDNN", handle, m, values, 8 * stored.nbytes / w.numel(), **options)


def ggml(kind: str, bits: float, w: Tensor, m: int) -> Iterator[Entry]:
    values = w.clone()
    handle = library().ggml_peer(kind.encode(), values.data_ptr(), m, *w.shape, plait.num_threads())
    return native("ggml", handle, m, values, bits, tolerance=0.05)


def symmetric(w: Tensor, largest: int, group: int) -> tuple[Tensor, Tensor]:
    groups = w.reshape(len(w), -1, group)
    scales = (groups.abs().amax(-1) / largest).bfloat16().float()
    q = (groups / scales[..., None]).round().clamp(-largest, largest)
    return q.reshape(w.shape).to(torch.int8), scales


def stock(name: str, w: Tensor, tolerance: float) -> Entry:
    return Entry(
        name,
        cold_copies(w.clone, w.nbytes),
        torch.nn.functional.linear,
        w.float(),
        w.dtype,
        tolerance,
    )


def of_fp32(w: Tensor, m: int) -> Iterator[Entry]:
    plain = stock("MKL", w, 1e-4)
    yield plain
    yield Entry(
        "OpenBLAS",
        [copy.numpy().T for copy in plain.weights],
        lambda x, b: torch.from_numpy(x.numpy() @ b),
        w,
    )
    packed = cold_copies(lambda: torch.ops.mkl._mkl_reorder_linear_weight(w, m), w.nbytes)
    yield Entry("MKL packed", packed, lambda x, p: torch.ops.mkl._mkl_linear(x, p, w, None, m), w)
    yield from onednn("f32", "f32", w, m)
    yield from ggml("f32", 32, w, m)


def of_bf16(w: Tensor, m: int) -> Iterator[Entry]:
    yield from onednn("f32", "bf16", w.bfloat16(), m)
    yield from onednn("bf16", "bf16", w.bfloat16(), m, x_dtype=torch.bfloat16)
    yield from ggml("bf16", 16, w, m)


@functools.lru_cache(maxsize=1)
def fbgemm_weights(w: Tensor) -> Sequence[Any]:
    return cold_copies(
        lambda: torch.ops.quantized.linear_prepack_fp16(w.half().float(), None), w.nbytes // 2
    )


def of_fp16(w: Tensor, m: int) -> Iterator[Entry]:
    yield Entry(
        "FBGEMM", fbgemm_weights(w), torch.ops.quantized.linear_dynamic_fp16, w.half().float()
    )
    yield from onednn("f32", "f16", w.half(), m)
    yield from ggml("f16", 16, w, m)


def of_int8(w: Tensor, m: int) -> Iterator[Entry]:
    q, scales = symmetric(w, 127, w.shape[1])
    short = scales[:, 0].bfloat16()
    yield Entry(
        "torch",
        cold_copies(q.clone, q.nbytes),
        lambda x, b: torch._weight_int8pack_mm(x, b, short),
        q * scales,
        torch.bfloat16,
        0.05,
    )
    yield from onednn("f32", "s8", q, m, scales)


def of_int4(w: Tensor, m: int) -> Iterator[Entry]:
    q, scales = symmetric(w, 7, GROUP)
    packed = torch._convert_weight_to_int4pack_for_cpu(q.int() + 8, 1)
    factors = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).bfloat16().contiguous()
    yield Entry(
        "torch",
        cold_copies(lambda: (packed.clone(), factors.clone()), packed.nbytes),
        lambda x, b: torch._weight_int4pack_mm_for_cpu(x, b[0], GROUP, b[1]),
        q * scales.repeat_interleave(GROUP, 1),
        torch.bfloat16,
        0.05,
    )
    yield from onednn("f32", "s4", q, m, scales)


def of_channel_int8(w: Tensor, m: int) -> Iterator[Entry]:
    # Without VNNI oneDNN saturates on large values, so its weights keep to 7 bits. Its x is
    # unsigned, which is its faster form.
    q, scales = symmetric(w, 63, w.shape[1])
    return onednn("u8", "s8", q, m, scales, x_dtype=torch.uint8)


@dataclass
class Row:
    pack: Callable[[Tensor], plait.PackedWeight]
    peers: Callable[[Tensor, int], Iterator[Entry]]
    # To the best peer, at M = 1, 4, 16, 64 and 512.
    ratios: tuple[float, ...]
    x_dtype: torch.dtype = torch.float32
    arithmetic: str = "float"
    tolerance: float = 1e-4

    def entry(self, w: Tensor) -> Entry:
        first = self.pack(w)
        return Entry(
            "Plait",
            cold_copies(lambda: self.pack(w), first.nbytes),
            functools.partial(plait.linear, x_scale=1.0)
            if self.x_dtype == torch.int8
            else plait.linear,
            torch.from_numpy(first.dequantize()),
            self.x_dtype,
            self.tolerance,
        )


ROWS = {
    "fp32": Row(plait.pack, of_fp32, (1.0, 1.4, 1.4, 1.2, 1.0)),
    "bf16": Row(lambda w: plait.pack(w.bfloat16()), of_bf16, (1.45, 1.8, 1.3, 1.25, 1.25)),
    "fp16": Row(lambda w: plait.pack(w.half()), of_fp16, (1.3, 1.3, 1.0, 1.0, 1.0)),
    "bf16-stock": Row(
        lambda w: plait.pack(w.bfloat16()),
        lambda w, m: iter([stock("F.linear", w.bfloat16(), 0.05)]),
        (2.5, 7, 7, 8, 8),
        torch.bfloat16,
        tolerance=0.05,
    ),
    "int8": Row(lambda w: plait.quantize(w, "int8"), of_int8, (2.2, 1.7, 1.2, 1.05, 1.15)),
    "int4-g32": Row(lambda w: plait.quantize(w, "int4", GROUP), of_int4, (2.5, 1.7, 1.7, 1.2, 1.2)),
    "int8-g32-a8": Row(
        lambda w: plait.quantize(w, "int8", GROUP, "int8"),
        lambda w, m: ggml("q8_0", 8.5, w, m),
        (1.6, 2.0, 2.0, 1.9, 1.9),
        arithmetic="int8",
        tolerance=0.05,
    ),
    "int4-g32-a8": Row(
        lambda w: plait.quantize(w, "int4", GROUP, "int8"),
        lambda w, m: ggml("q4_0", 4.5, w, m),
        (2.0, 2.8, 2.6, 2.6, 2.6),
        arithmetic="int4",
        tolerance=0.05,
    ),
    "int8-x8": Row(
        lambda w: plait.quantize(w, "int8"),
        of_channel_int8,
        (1.0, 0.85, 0.82, 0.82, 0.82),
        torch.int8,
        "int8",
    ),
}
