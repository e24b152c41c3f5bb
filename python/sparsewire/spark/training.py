"""One worker's training loop."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._job import Ticket
from .._worker import Worker
from . import functions
from .batches import Batch, Collator, shuffled, steps_per_epoch
from .cache import RowCache
from .columns import Source
from .losses import Loss

#: Each maps the share of training that is done to a factor on the learning rate.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


@dataclass(frozen=True)
class Plan:
    """All that a task is told. It holds no weights."""

    ticket: Ticket
    functions: dict[str, bytes]
    sources: Sequence[Source]
    batch_size: int
    epochs: int
    seed: int
    device: str | None
    skip_bad_rows: bool
    wait_for: int


class Trainer:
    def __init__(self, plan: Plan, rank: int, device: torch.device, *, whole_labels: bool) -> None:
        self._plan, self._rank = plan, rank
        self._sources = [source for source in plan.sources if source.role != "validation"]
        user = functions.unpack(plan.functions)
        self._module = functions.build_module(user["model_fn"], plan.seed).to(device)
        self._optimizer = user["optimizer_fn"]([p for p in self._module.parameters() if p.requires_grad])
        if not isinstance(self._optimizer, torch.optim.Optimizer):
            raise ValueError(f"optimizer_fn must return a torch.optim.Optimizer, got {type(self._optimizer).__name__}")
        self._rates = [float(group["lr"]) for group in self._optimizer.param_groups]
        schedule = user["lr_schedule"]
        self._schedule = SCHEDULES[schedule] if isinstance(schedule, str) else schedule
        self._step_fn = user["step_fn"] or self._plain_step
        self._collate = Collator(self._module, device, self._sources, user["decode_fn"])
        names = {source.role: source.name for source in self._sources}
        self._loss = (
            Loss(user["loss_fn"], device, names.get("label", ""), whole_labels=whole_labels, weighted="weight" in names)
            if user["loss_fn"]
            else None
        )

    def run(self, training: RowCache, validation: RowCache, attempt: int) -> None:
        plan = self._plan
        per_epoch = steps_per_epoch(training.rows, plan.batch_size)
        planned = per_epoch * plan.epochs
        wait_for = plan.wait_for if planned else 1  # a worker without rows joins only so that nobody waits for it
        with Worker(
            plan.ticket, self._module, self._rank, attempt=attempt, wait_for=wait_for, planned_steps=planned
        ) as worker:
            # A retried task goes on where the last attempt's pushes ended.
            while planned and worker.epochs < plan.epochs and not worker.should_stop:
                batches = shuffled(training, self._sources, plan.batch_size, self._seed(worker.epochs))
                self._module.train()
                for columns in itertools.islice(batches, worker.epoch_steps, None):
                    self._set_rate((worker.epochs * per_epoch + worker.epoch_steps) / planned)
                    batch = self._collate(columns)
                    worker.step(self._step_fn(self._module, self._optimizer, batch), batch.size)
                    if worker.should_stop:
                        return
                worker.end_epoch(*self._validate(worker, validation))

    def _seed(self, epoch: int) -> np.random.Generator:
        """Gives each worker and epoch its own order of rows, dropout and augmentation."""
        rng = np.random.default_rng([self._plan.seed, self._rank, epoch])
        seed = int(rng.integers(1 << 32))
        for seed_with in (torch.manual_seed, np.random.seed, random.seed):
            seed_with(seed)
        return rng

    def _set_rate(self, done: float) -> None:
        if self._schedule is not None:
            factor = float(self._schedule(done))
            for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
                group["lr"] = rate * factor

    def _plain_step(self, module: torch.nn.Module, optimizer: torch.optim.Optimizer, batch: Batch) -> Any:
        assert self._loss is not None
        optimizer.zero_grad()
        loss = self._loss(module, batch)
        loss.backward()
        optimizer.step()
        return loss

    @torch.no_grad()
    def _validate(self, worker: Worker, rows: RowCache) -> tuple[float | None, float]:
        """Returns the published centre's mean loss on this worker's validation rows, and their total weight."""
        if not rows.rows or self._loss is None:
            return None, 0.0
        total = weight = 0.0
        self._module.eval()
        with worker.center():
            for columns in shuffled(rows, self._sources, self._plan.batch_size, np.random.default_rng(0)):
                batch = self._collate(columns)
                total += float(self._loss(self._module, batch)) * batch.size
                weight += batch.size if batch.weight is None else float(batch.weight.sum())
        return (total / weight if weight else None), weight
