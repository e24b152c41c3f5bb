"""Brings the estimator's `optimizer_fn` and its settings of the rate to a Trainer's optimizers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer

from ...base import parameters
from ...settings import Settings
from ..optimizers import groups, listed, make_optimizers
from .patches import Patches
from .trainer import defines


class Rates:
    """The module's schedulers own its rates, so the estimator's settings multiply those while an optimizer steps."""

    def __init__(self, module: Any, settings: Settings, patches: Patches) -> None:
        #: From `warmup` and `lr_schedule`, for the step that is under way.
        self.factor = 1.0
        self._settings, self._patches, self._scale = settings, patches, 1.0
        self._changed: list[tuple[dict[str, Any], Any, Any]] = []  # a group, its own rate, and the one that it has now
        self._own = settings.optimizer_fn is None and defines(module, "configure_optimizers")
        if not self._own:
            patches.set(module, "configure_optimizers", lambda: _estimators(module, settings))

    def attach(self, optimizers: list[Optimizer]) -> None:
        settings = self._settings
        if self._own and (rate := settings.learning_rate) is not None:
            peaks = [group.get("max_lr", group.get("initial_lr", group.get("lr"))) for group in groups(optimizers)]
            if not (peak := max(float(peak or 0) for peak in peaks)):
                raise ValueError("learning_rate scales the rates from configure_optimizers, but none is above 0")
            self._scale = rate / peak
        if self._scale != 1 or settings.warmup or settings.lr_schedule is not None:
            for optimizer in optimizers:
                self._patches.enter_context(optimizer.register_step_pre_hook(self._multiply))
                self._patches.enter_context(optimizer.register_step_post_hook(self._restore))

    def _multiply(self, optimizer: Optimizer, *_: Any) -> None:
        self._restore()  # a step may have been cut short
        for group in optimizer.param_groups:
            own, group["lr"] = group["lr"], group["lr"] * self._scale * self.factor
            self._changed.append((group, own, group["lr"]))

    def _restore(self, *_: Any) -> None:
        for group, own, multiplied in self._changed:
            if group["lr"] is multiplied:  # or else the module has set another, which stands
                group["lr"] = own
        self._changed.clear()


def _estimators(module: Any, settings: Settings) -> Any:
    optimizers = listed(make_optimizers(module, settings))
    suits = len(optimizers) == 1 and "closure" in parameters(optimizers[0].step)
    return optimizers if suits or not module.automatic_optimization else _Together(optimizers)


class _Together(Optimizer):
    """Several optimizers on one loss. Lightning's automatic optimization takes only one, whose step takes a closure."""

    def __init__(self, optimizers: list[Optimizer]) -> None:
        super().__init__(groups(optimizers), {})  # which keeps the groups themselves, and so shares their rates
        self._optimizers = optimizers

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for optimizer in self._optimizers:
            optimizer.step()
        return loss
