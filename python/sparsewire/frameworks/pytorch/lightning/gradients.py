"""Gives an optimizer the gradient of one large batch, where the Trainer would take the mean of its parts' gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..terms import Accumulation, Term, Terms
from .patches import Patches
from .steps import Steps, loss_in


class Gradients:
    """Stands between the Trainer and the module's `training_step` and `backward`."""

    def __init__(self, trainer: Any, module: Any, steps: Steps, accumulate: int, patches: Patches) -> None:
        self._module, self._steps, self._accumulates = module, steps, accumulate > 1
        #: Those of the batch that is under way, and whether it is the last of its step.
        self.rows, self.last = 0, True
        #: Of the whole step, once its last batch is done.
        self.loss: Any = None
        #: The module divides its loss by a count of its own, so a batch with nothing to count has a gradient of NaN.
        #: None until its first loss has shown that.
        self._divides: bool | None = None if module.automatic_optimization else False
        self._terms: list[Term] | None = None
        self._sum: Accumulation | None = None
        patches.wrap(trainer.strategy, "training_step", self._training_step)
        if module.automatic_optimization:
            patches.wrap(trainer.precision_plugin, "backward", self._backward)
            patches.wrap(trainer.precision_plugin, "_after_closure", self._after_closure)

    def forget(self) -> None:
        """Drops the batches of a step that will not be taken."""
        self._sum = self._terms = self.loss = None

    def _training_step(self, step: Callable[..., Any], *args: Any) -> Any:
        """Taking a loss apart costs time, so without `accumulate` that is done only for a batch that needs it."""
        result = self._run(step, args, Terms() if self._accumulates or self._divides is None else None)
        if self._divides and self._terms is None and isinstance(self.loss, torch.Tensor) and self.loss.isnan():
            return self._run(step, args, Terms())
        return result

    def _run(self, step: Callable[..., Any], args: tuple[Any, ...], terms: Terms | None) -> Any:
        with self._steps.watching("training", terms):
            result = step(*args)
        self.loss, self._terms = loss_in(result), None
        if terms is not None and isinstance(self.loss, torch.Tensor):
            found = terms.of(self.loss)
            self._divides = any(term.divided for term in found)
            if self._accumulates or not all(term.over(self.rows) for term in found):
                self._terms = found
        return result

    def _backward(self, backward: Callable[..., None], loss: torch.Tensor, *args: Any, **options: Any) -> None:
        if self._terms is None:
            backward(loss, *args, **options)
            return

        def of_term(value: torch.Tensor, *, retain_graph: bool) -> None:
            backward(value, *args, **options, **({"retain_graph": True} if retain_graph else {}))

        self._sum = self._sum or Accumulation([p for p in self._module.parameters() if p.requires_grad])
        self._sum.add(self._terms, self.rows, of_term)
        self._terms = None
        if self.last:
            self._finish()

    def _after_closure(self, hooks: Callable[..., None], *args: Any) -> None:
        self._finish()  # if the module skipped the step's last batch
        hooks(*args)

    def _finish(self) -> None:
        if self._sum is not None:
            self.loss, self._sum = self._sum.finish(), None
