"""Steps the rows of a layer for raw ids, whenever an optimizer steps the layer's own parameter."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from ...core.errors import SparsewireError
from ...core.keyed import keys as keying
from ...core.keyed.keys import Keys, Values

#: Where a group of parameters may keep its rate before any schedule.
_OWN_RATES = ("sparsewire_lr", "initial_lr", "max_lr")
#: After so many backward passes without a step, no optimizer is coming.
_MOST_PASSES = 4096

#: The layers that have been looked up since their last step.
_waiting: weakref.WeakKeyDictionary[Any, RowOptimizer] = weakref.WeakKeyDictionary()


class RowOptimizer:
    """Gathers the gradients of one layer's rows. They last as long as that of its parameter, `unknown`."""

    def __init__(self) -> None:
        self._gradients: list[tuple[Keys, NDArray[Any], Values]] = []
        self._passes = 0
        self._highest: weakref.WeakKeyDictionary[Optimizer, float] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> Any:
        return RowOptimizer, ()

    def expect(self, layer: Any, keys: Keys, uses: NDArray[Any]) -> Callable[[torch.Tensor], None]:
        """Returns a function for the gradient of a matrix whose last rows are those of the keys."""
        _watch_optimizers()
        if layer.unknown.grad is None:
            self._gradients.clear()
        if self._passes > _MOST_PASSES:
            raise SparsewireError(
                f"{type(layer).__name__} has had {_MOST_PASSES} backward passes and no step: give its parameters to a "
                "torch.optim.Optimizer, or freeze it with requires_grad_(False)"
            )

        def learn(gradient: torch.Tensor) -> None:
            self._gradients.append((keys, uses, gradient[len(gradient) - len(keys) :].float().numpy(force=True)))
            self._passes, _waiting[layer] = self._passes + 1, self

        return learn

    def step(self, layer: Any, optimizer: Optimizer, group: dict[str, Any]) -> None:
        parts, self._gradients, self._passes = self._gradients, [], 0
        rate = float(group.get("lr") or 0)
        highest = max(rate, self._highest.get(optimizer, 0), *(float(group.get(name, 0)) for name in _OWN_RATES))
        self._highest[optimizer] = highest
        if not parts or layer.unknown.grad is None:
            return
        keys, uses, gradients = parts[0] if len(parts) == 1 else _summed(parts)
        if np.isfinite(gradients).all():  # or else a scaler skips the step, or `unknown` shows that it has diverged
            factor = rate / highest if highest else float("lr" not in group)
            layer.table.step(keys, uses, gradients, factor * layer.learning_rate, layer.weight_decay)
        keying.age_names()


def _summed(parts: list[tuple[Keys, NDArray[Any], Values]]) -> tuple[Keys, NDArray[Any], Values]:
    given, uses, gradients = map(np.concatenate, zip(*parts, strict=True))
    keys, places = np.unique(given, return_inverse=True)
    sums = torch.zeros(len(keys), gradients.shape[1], dtype=torch.float32, device="cpu")
    return (
        keys,
        np.bincount(places, uses),
        sums.index_add_(0, torch.from_numpy(places), torch.from_numpy(gradients)).numpy(),
    )


@functools.cache
def _watch_optimizers() -> None:
    """The hook stays, because PyTorch cannot take one away while another thread steps."""

    def after(optimizer: Optimizer, *_: Any) -> None:
        for reference in _waiting.keyrefs():
            if (layer := reference()) is None:
                continue
            unknown = layer.unknown
            for group in optimizer.param_groups:
                if any(weight is unknown for weight in group["params"]):
                    _waiting.pop(layer).step(layer, optimizer, group)

    register_optimizer_step_post_hook(torch.compiler.disable(after))
