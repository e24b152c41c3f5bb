"""Runs `model_fn`, so that one seed gives the same module in every process."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..seeding import seeded
from . import modes
from .adapter import uncompiled

_origins: weakref.WeakKeyDictionary[torch.nn.Module, tuple[Callable[[], Any], int]] = weakref.WeakKeyDictionary()


def build(model_fn: Callable[[], Any], seed: int) -> torch.nn.Module:
    with seeded(seed):
        module = model_fn()
    if not isinstance(module, torch.nn.Module):
        raise ValueError(f"model_fn must return a torch.nn.Module, got {type(module).__name__}")
    modes.remember(module)
    if any(p.requires_grad and p.is_floating_point() and p.element_size() < 4 for p in module.parameters()):
        module._apply(_widened)  # such weights would round most steps away
    _origins[uncompiled(module)] = model_fn, seed
    return module.eval()


def variants(module: torch.nn.Module, count: int) -> Iterator[torch.nn.Module]:
    """Yields what the function that built `module` gives with other seeds."""
    model_fn, seed = _origins[module]
    return (build(model_fn, seed + offset) for offset in range(1, count + 1))


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() == 2 else tensor
