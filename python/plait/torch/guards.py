"""What keeps a converted model right: its ranks stay in step, and it is not saved or changed."""

import hashlib
import zlib
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

import plait
from plait.torch.packed import Quantize, Sealed, check_stays_on_cpu, refuse_saving


def _ranks_that_differ(group: plait.Group, own: list[int]) -> list[int]:
    first, *others = group.all_gather(np.array([own])).tolist()
    return [rank for rank, other in enumerate(others, 1) if other != first]


def check_same_model(model: nn.Module, quantize: Quantize, group: plait.Group) -> None:
    """By a sample of each weight: enough to catch another seed or checkpoint."""
    digest = hashlib.sha256(repr(quantize).encode())
    for name, weight in model.named_parameters():
        digest.update(f"{name} {weight.shape} {weight.dtype}".encode())
        if type(weight.data) is Tensor and weight.is_cpu and weight.numel() > 0:
            places = torch.arange(16) * (weight.numel() - 1) // 15
            digest.update(repr(weight.detach().take(places).tolist()).encode())
    if ranks := _ranks_that_differ(group, list(digest.digest())):
        raise plait.Error(
            f"parallelize: every rank must pass the same model and quantize, but ranks {ranks} "
            "differ from rank 0; seed a random model alike on all"
        )


def keep_in_step(model: Any, group: plait.Group) -> None:
    sealed = Sealed(group=group)
    model.base_model.register_forward_pre_hook(partial(_check_inputs, sealed), with_kwargs=True)
    if hasattr(model, "generate"):
        model.sealed = sealed
        model.generate = MethodType(_generate, model)
        # transformers would size a static cache for all heads. Without this it asks the first keys.
        model._get_static_cache_init_shape = _do_nothing


def _do_nothing(*_: Any, **__: Any) -> None:
    return None


def _check_inputs(sealed: Sealed, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    if torch.compiler.is_compiling():
        return
    digest = 0
    for x in (*args, *map(kwargs.get, sorted(kwargs))):
        if type(x) is Tensor:
            values = x.detach().clone(memory_format=torch.contiguous_format).view(-1)
            digest = zlib.crc32(values.view(torch.uint8).numpy().data, digest)
    if ranks := _ranks_that_differ(sealed.group, [digest]):
        raise plait.Error(
            "every rank must pass the same tokens, masks and other tensors, but ranks "
            f"{ranks} differ from rank 0"
        )


def _generate(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Every rank samples with rank 0's random numbers, and so picks the same tokens."""
    own = torch.get_rng_state()
    shared = self.sealed.group.broadcast(own, 0)
    if torch.equal(own, shared):
        return type(self).generate(self, *args, **kwargs)
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(shared)
        return type(self).generate(self, *args, **kwargs)


def refuse_early(model: Any) -> None:
    """The layers refuse too, but only after some files are written or some weights have moved."""
    model._apply = MethodType(_apply, model)
    model.register_load_state_dict_pre_hook(refuse_saving)
    if hasattr(model, "save_pretrained"):
        model.save_pretrained = refuse_saving
        model.resize_token_embeddings = _refuse_resizing
        model.tie_weights = _do_nothing  # a tied head was packed from the embedding


def _refuse_resizing(*_: Any, **__: Any) -> NoReturn:
    raise plait.Error("a packed head cannot be resized; call resize_token_embeddings first")


def _apply(self: nn.Module, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
    check_stays_on_cpu(convert)
    return type(self)._apply(self, convert, recurse)
