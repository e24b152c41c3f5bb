"""Runs `model_fn`, so that one seed gives the same module in every process."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...core.keyed.table import KeyedTable
from ..base import Outline
from ..seeding import seeded
from . import modes, precision
from .adapter import uncompiled
from .embeddings import tables_of, without_rows

_SMALL_BUFFER = 1 << 14  # values
_origins: weakref.WeakKeyDictionary[torch.nn.Module, tuple[Callable[[], Any], int]] = weakref.WeakKeyDictionary()


def build(model_fn: Callable[[], Any], seed: int, *, to_train: bool = True) -> torch.nn.Module:
    with seeded(seed):
        module = model_fn()
    if not isinstance(module, torch.nn.Module):
        raise ValueError(f"model_fn must return a torch.nn.Module, got {type(module).__name__}")
    modes.remember(module)
    if to_train:
        precision.widen(uncompiled(module))
    _origins[uncompiled(module)] = model_fn, seed
    return module.eval()


def variants(module: torch.nn.Module, count: int) -> Iterator[torch.nn.Module]:
    """Yields what the function that built `module` gives with other seeds."""
    model_fn, seed = _origins[module]
    return (build(model_fn, seed + offset) for offset in range(1, count + 1))


@without_rows()
def outline(module: torch.nn.Module) -> Outline:
    """Small buffers keep their values, which may say that they are running extremes."""
    stand_ins: dict[int, Callable[[], Any]] = {
        id(table): functools.partial(KeyedTable, table.spec) for table in tables_of(module).values()
    }
    for tensor in module.state_dict(keep_vars=True).values():
        blank = type(tensor) is torch.nn.Parameter or (type(tensor) is torch.Tensor and tensor.numel() > _SMALL_BUFFER)
        if blank and tensor.layout == torch.strided and not tensor.is_quantized:
            trainable = tensor.requires_grad if isinstance(tensor, torch.nn.Parameter) else None
            stand_ins[id(tensor)] = functools.partial(_blank, tensor.shape, tensor.dtype, trainable)
    return Outline(functools.partial(_as_built, module), stand_ins)


def _blank(shape: torch.Size, dtype: torch.dtype, trainable: bool | None) -> torch.Tensor:
    if trainable is None:
        return torch.zeros(shape, dtype=dtype)
    return torch.nn.Parameter(torch.empty(shape, dtype=dtype), trainable)


def _as_built(module: torch.nn.Module) -> torch.nn.Module:
    modes.restore(module)
    return module
