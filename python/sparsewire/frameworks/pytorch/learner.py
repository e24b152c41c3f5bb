"""The training step and the evaluation step of a torch.nn.Module."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from ..base import DEFAULT_RATE, Columns, Evidence, Settings, parameters
from ..figures import Figures
from ..learner import Learner
from .adapter import uncompiled
from .collate import Batch, Collator
from .rows import sparse_tables
from .watch import Watch

Objective = Callable[[torch.nn.Module, Batch], torch.Tensor]
_OWN_RATE = "sparsewire_lr"  # a group's rate before the schedule


class TorchLearner(Learner):
    OUT_OF_MEMORY = (torch.cuda.OutOfMemoryError, MemoryError)

    def __init__(
        self, module: torch.nn.Module, collate: Collator, objective: Objective | None, watch: Watch, settings: Settings
    ) -> None:
        self._module, self._collate, self._objective = module, collate, objective
        self._watch, self._settings = watch, settings
        self._training = False

    def begin(self, steps: int) -> None:
        self._made = made = self._make_optimizers()
        several = list(made.values()) if isinstance(made, Mapping) else made
        self._optimizers: list[Optimizer] = list(several) if isinstance(several, (list, tuple)) else [made]
        if not self._optimizers or not all(isinstance(optimizer, Optimizer) for optimizer in self._optimizers):
            raise ValueError(f"optimizer_fn must return a torch.optim.Optimizer, or several, got {type(made).__name__}")
        if self._settings["learning_rate"] is not None:
            self._set_rate(self._settings["learning_rate"])

    def _make_optimizers(self) -> Any:
        trainable = [p for p in self._module.parameters() if p.requires_grad]
        if (make := self._settings["optimizer_fn"]) is None:
            tables = {id(weight) for weight in sparse_tables(self._module)}
            if not tables:
                return torch.optim.AdamW(trainable, DEFAULT_RATE)
            kinds = (torch.optim.AdamW, False), (torch.optim.SparseAdam, True)
            groups = [(kind, [p for p in trainable if (id(p) in tables) == sparse]) for kind, sparse in kinds]
            return [kind(group, DEFAULT_RATE) for kind, group in groups if group]
        positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        needed = [p for p in parameters(make).values() if p.default is p.empty and p.kind in positional]
        return make(trainable, uncompiled(self._module)) if len(needed) == 2 else make(trainable)

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def _set_rate(self, rate: float) -> None:
        """The highest rate becomes `rate`, and the others keep their ratio to it."""
        highest = max(float(group["lr"]) for group in self._groups())
        for group in self._groups():
            group["lr"] = rate * (float(group["lr"]) / highest if highest else 1)

    def begin_epoch(self, epoch: int, seed: int) -> None:
        torch.manual_seed(seed)

    def step(self, parts: Sequence[Columns], progress: float, factor: float | None) -> Any:
        self._set_mode(training=True)
        if factor is not None:
            for group in self._groups():
                group["lr"] = factor * group.setdefault(_OWN_RATE, float(group["lr"]))
        if (step_fn := self._settings["step_fn"]) is None:
            return self._plain_step(parts)
        with self._watch.at("step"), self._autocast():
            return step_fn(self._module, self._made, self._collate(parts[0]))

    def _plain_step(self, parts: Sequence[Columns]) -> torch.Tensor:
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        rows, total = sum(len(part[0]) for part in parts), None
        for batch in map(self._collate, parts):
            loss = self._backward(batch, batch.size / rows)
            total = loss if total is None else total + loss
        self._update()
        assert total is not None
        return total

    def _backward(self, batch: Batch, share: float) -> torch.Tensor:
        """Adds the gradient of a batch's `share` of the step's loss, and returns that share."""
        assert self._objective is not None
        with self._autocast():
            loss = self._objective(self._module, batch)
        loss = loss if share == 1 else loss * share
        loss.backward()
        return loss.detach()

    def _update(self) -> None:
        if (most := self._settings["clip_grad_norm"]) is not None:
            torch.nn.utils.clip_grad_norm_([p for group in self._groups() for p in group["params"]], most)
        for optimizer in self._optimizers:
            optimizer.step()

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        """Without its cache of weights, which a custom step may change between two passes."""
        if self._settings["precision"] != "bf16":
            return contextlib.nullcontext()
        return torch.autocast(self._collate.device.type, torch.bfloat16, cache_enabled=False)

    def validate(self, batches: Iterable[Columns], figures: Figures) -> None:
        for columns in batches:
            for name, mean in self._score(columns).items():
                figures.add_mean(name, mean, len(columns[0]))

    @torch.no_grad()
    def _score(self, columns: Columns) -> dict[str, float]:
        self._set_mode(training=False)
        batch = self._collate(columns)
        if (eval_fn := self._settings["eval_fn"]) is None:
            return self._evaluate(batch)
        with self._watch.at("eval"):
            figures = eval_fn(self._module, batch)
        if not isinstance(figures, Mapping):
            figures = {"loss": figures}
        if figures.get("loss") is None:
            raise ValueError(f'eval_fn must return the loss, or a dict with "loss" in it, got {figures!r}')
        return {name: float(value) for name, value in figures.items()}

    def _evaluate(self, batch: Batch) -> dict[str, float]:
        assert self._objective is not None
        return {"loss": float(self._objective(self._module, batch))}

    def _set_mode(self, *, training: bool) -> None:
        if training != self._training:
            self._module.train(training)
            self._training = training

    def evidence(self) -> Evidence:
        return self._watch.evidence()
