"""Lowers the learning rates of whichever optimizers train a module, for the length of each of their steps."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

_active: list[Damping] = []


class Damping:
    """A worker is given no optimizer, so this watches all. Between steps a rate is its own, as schedulers expect."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.factor = 1.0
        self._weights = {id(weight) for weight in module.parameters()}
        # By a group's id: the optimizer whose step lowered it, the group, its own rate, and the one that it has now.
        self._lowered: dict[int, tuple[Optimizer, dict[str, Any], Any, Any]] = {}
        _watch_optimizers()
        _active.append(self)

    def lower(self, optimizer: Optimizer) -> None:
        """One optimizer may step within another that shares its groups."""
        for group in optimizer.param_groups if self.factor != 1 else ():
            ours = any(id(weight) in self._weights for weight in group["params"])
            if ours and group.get("lr") is not None and id(group) not in self._lowered:
                own, group["lr"] = group["lr"], group["lr"] * self.factor
                self._lowered[id(group)] = optimizer, group, own, group["lr"]

    def restore(self, optimizer: Optimizer | None) -> None:
        """Without an optimizer, it is for steps that were cut short."""
        for stepped, group, own, lowered in list(self._lowered.values()):
            if optimizer in (stepped, None):
                del self._lowered[id(group)]
                if group["lr"] is lowered:  # or else the step has set another, which stands
                    group["lr"] = own

    def close(self) -> None:
        self.restore(None)
        _active.remove(self)


@functools.cache
def _watch_optimizers() -> None:
    """The hooks stay, because PyTorch cannot take one away while another thread steps."""

    def before(optimizer: Optimizer, *_: Any) -> None:
        for damping in tuple(_active):
            damping.lower(optimizer)

    def after(optimizer: Optimizer, *_: Any) -> None:
        for damping in tuple(_active):
            damping.restore(optimizer)

    register_optimizer_step_pre_hook(before)
    register_optimizer_step_post_hook(after)
