"""Makes a module's optimizers, and sets their rates."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from ..base import DEFAULT_RATE, parameters
from ..settings import Settings
from .adapter import uncompiled
from .sized_tables import sparse_tables

_OWN_RATE = "sparsewire_lr"  # a group's rate before the schedule


def make_optimizers(module: torch.nn.Module, settings: Settings) -> Any:
    """Returns what `optimizer_fn` does, or the default, at the `learning_rate`. `listed` makes a list of it."""
    made = _make(module, settings.optimizer_fn)
    optimizers = listed(made)
    if not optimizers or not all(isinstance(optimizer, Optimizer) for optimizer in optimizers):
        raise ValueError(f"optimizer_fn must return a torch.optim.Optimizer, or several, got {type(made).__name__}")
    if settings.learning_rate is not None:
        set_rate(optimizers, settings.learning_rate)
    return made


def _make(module: torch.nn.Module, make: Any) -> Any:
    trainable = [p for p in module.parameters() if p.requires_grad]
    if make is None:
        tables = {id(weight) for weight in sparse_tables(module)}
        if not tables:
            return torch.optim.AdamW(trainable, DEFAULT_RATE)
        kinds = (torch.optim.AdamW, False), (torch.optim.SparseAdam, True)
        shares = [(kind, [p for p in trainable if (id(p) in tables) == sparse]) for kind, sparse in kinds]
        return [kind(share, DEFAULT_RATE) for kind, share in shares if share]
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    needed = [p for p in parameters(make).values() if p.default is p.empty and p.kind in positional]
    return make(trainable, uncompiled(module)) if len(needed) == 2 else make(trainable)


def listed(made: Any) -> list[Optimizer]:
    several = list(made.values()) if isinstance(made, Mapping) else made
    return list(several) if isinstance(several, (list, tuple)) else [made]


def groups(optimizers: Iterable[Optimizer]) -> list[dict[str, Any]]:
    return [group for optimizer in optimizers for group in optimizer.param_groups]


def set_rate(optimizers: Iterable[Optimizer], rate: float) -> None:
    """The highest rate becomes `rate`, and the others keep their ratio to it."""
    found = groups(optimizers)
    highest = max(float(group["lr"]) for group in found)
    for group in found:
        group["lr"] = rate * (float(group["lr"]) / highest if highest else 1)


def scale_rates(optimizers: Iterable[Optimizer], factor: float) -> None:
    """Each rate becomes `factor` times what it was before the first such call."""
    for group in groups(optimizers):
        group["lr"] = factor * group.setdefault(_OWN_RATE, float(group["lr"]))
