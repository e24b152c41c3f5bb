"""The training step and the evaluation step of a torch.nn.Module."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from ..base import Columns
from ..figures import Figures
from ..learner import Learner
from ..settings import Settings
from . import modes, optimizers
from .collate import Batch, Collator
from .loss_watch import Watch, eager
from .losses import Objective
from .terms import Accumulation, Term, Terms, record


class TorchLearner(Learner):
    OUT_OF_MEMORY = (torch.cuda.OutOfMemoryError, MemoryError)

    def __init__(
        self, module: torch.nn.Module, collate: Collator, objective: Objective | None, watch: Watch, settings: Settings
    ) -> None:
        self._module, self._collate, self._objective = module, collate, objective
        self._watch, self._settings = watch, settings
        self._training: bool | None = None

    def begin(self, steps: int) -> None:
        self._made = self._make_optimizers()
        self._optimizers = optimizers.listed(self._made)

    def _make_optimizers(self) -> Any:
        return optimizers.make_optimizers(self._module, self._settings)

    def begin_epoch(self, epoch: int, seed: int) -> None:
        torch.manual_seed(seed)

    def step(self, parts: Sequence[Columns], progress: float, factor: float | None) -> Any:
        self._set_mode(training=True)
        if factor is not None:
            optimizers.scale_rates(self._optimizers, factor)
        if self._settings.step_fn is not None:
            return self.own_step(parts[0])
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        loss = self._backward(parts)
        if (most := self._settings.clip_grad_norm) is not None:
            torch.nn.utils.clip_grad_norm_(self._weights(), most)
        for optimizer in self._optimizers:
            optimizer.step()
        return loss

    def own_step(self, columns: Columns) -> Any:
        assert self._settings.step_fn is not None
        with self._watch.at("step"), self._autocast():
            return self._settings.step_fn(self._module, self._made, self._collate(columns))

    def _weights(self) -> list[torch.Tensor]:
        return [weight for group in optimizers.groups(self._optimizers) for weight in group["params"]]

    def _backward(self, parts: Sequence[Columns]) -> torch.Tensor | None:
        """Sets the gradient of all parts' rows as one batch, and returns its loss."""
        assert self._objective is not None
        if len(parts) > 1:
            accumulation = Accumulation(self._weights())
            for batch in map(self._collate, parts):
                accumulation.add(self._terms(batch), batch.size)
            return accumulation.finish()
        batch = self._collate(parts[0])
        if self._objective.may_divide:
            if not (kept := [term.value for term in self._terms(batch) if not term.divided or term.over(batch.size)]):
                return None
            loss = sum(kept[1:], kept[0])
        else:
            with self._autocast():
                loss = self._objective(self._module, batch)
        if loss.requires_grad:  # if it never does, the fit names the tensors that it leaves untrained
            loss.backward()
        return loss.detach()

    def _terms(self, batch: Batch) -> list[Term]:
        assert self._objective is not None
        with self._autocast():
            return self._objective.terms(self._module, batch)

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        """Without its cache of weights, which a custom step may change between two passes."""
        if self._settings.precision != "bf16":
            return contextlib.nullcontext()
        return torch.autocast(self._collate.device.type, torch.bfloat16, cache_enabled=False)

    @torch.no_grad()
    def validate(self, batches: Iterable[Columns], figures: Figures) -> None:
        self._set_mode(training=False)
        for batch in map(self._collate, batches):
            for name, terms in self._evaluate(batch).items():
                record(figures, name, terms, batch.size)

    def _evaluate(self, batch: Batch) -> dict[str, list[Term]]:
        if (eval_fn := self._settings.eval_fn) is not None:
            return evaluate(eval_fn, self._module, batch, self._watch)
        assert self._objective is not None
        return {"loss": self._objective.terms(self._module, batch, validating=True)}

    def _set_mode(self, *, training: bool) -> None:
        if training != self._training:
            modes.set_mode(self._module, training)
            self._training = training


def evaluate(eval_fn: Any, module: torch.nn.Module, batch: Batch, watch: Watch) -> dict[str, list[Term]]:
    with eager(), Terms() as terms, watch.at("eval"):
        found = eval_fn(module, batch)
    if not isinstance(found, Mapping):
        found = {"loss": found}
    if found.get("loss") is None:
        raise ValueError(f'eval_fn must return the loss, or a dict with "loss" in it, got {found!r}')
    return {name: terms.of(value) for name, value in found.items()}
