"""Trains and scores a workload under each method."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._adapter import adapt
from .._errors import SparsewireError
from .._job import Ticket
from .._worker import Worker
from . import peers, workloads

Order = dict[str, Any]
_SCORING_BATCH = 250


class DivergedError(Exception):
    """The model went to NaN, which is a result of the run."""


class Trainer:
    """Each public method carries out the order of its name."""

    def __init__(self, answer: Callable[..., None]) -> None:
        self._answer = answer
        torch.set_num_threads(1)

    def load(self, order: Order) -> dict[str, Any]:
        self._rank: int = order["rank"]
        self._workers: int = order["workers"]
        self._dir = Path(order["dir"])
        self._workload = workloads.load(order["workload"], order["data"])
        self._runs = 0
        return {}

    def prepare(self, order: Order) -> dict[str, Any]:
        self._runs += 1
        torch.manual_seed(order["seed"])
        self._module = self._workload.model_fn()
        self._optimizer = self._workload.optimizer_fn([p for p in self._module.parameters() if p.requires_grad])
        self._rates = [order["rate"] * group["lr"] for group in self._optimizer.param_groups]
        self._rows = torch.Generator().manual_seed(1000 * order["seed"] + self._rank)
        torch.manual_seed(self._rows.initial_seed() + 1)  # each worker's own dropout
        self._adapter = adapt(self._module)
        self._flat = np.empty(self._adapter.size, np.float32)
        self._adapter.bind(self._flat)
        if self._rank == 0:
            self._write_mark(0)
        return {"layout": self._adapter.layout}

    def train(self, order: Order) -> dict[str, Any]:
        with contextlib.ExitStack() as stack:
            module, worker = self._module.train(), None
            if order["ticket"]:
                stack.enter_context(_reporting_divergence())
                ticket = Ticket(**order["ticket"])
                worker = stack.enter_context(Worker(ticket, module, self._rank, wait_for=self._workers))
            elif order["method"] != "solo":
                store = self._dir / f"store-{self._runs}"
                module = stack.enter_context(peers.ddp(order["method"], module, store, self._rank, self._workers))
            return self._take_steps(module, worker, order["steps"], order["marks"])

    def _take_steps(self, module: torch.nn.Module, worker: Worker | None, steps: int, marks: int) -> dict[str, Any]:
        (x, y), size = self._workload.train, self._workload.batch_size
        first, end = len(x) * self._rank // self._workers, len(x) * (self._rank + 1) // self._workers
        received = peers.bytes_received if module is not self._module else lambda: 0
        start, stalled = time.perf_counter(), 0.0
        for step in range(steps):
            for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
                group["lr"] = rate * min(1, 2 * (1 - step / steps))
            rows = torch.randint(first, max(end, first + 1), (size,), generator=self._rows)
            self._optimizer.zero_grad()
            loss = self._workload.loss_fn(module(x[rows]), y[rows])
            loss.backward()
            self._optimizer.step()
            if worker:
                before = time.perf_counter()
                worker.step(loss, size)
                stalled += time.perf_counter() - before
            if self._rank == 0 and (mark := (step + 1) * marks // steps) > step * marks // steps:
                if not worker:
                    self._write_mark(mark)
                self._answer(mark=mark, received=received())
        return {"stall": stalled / (time.perf_counter() - start), "received": received()}

    @torch.no_grad()
    def evaluate(self, order: Order) -> dict[str, Any]:
        self._flat[:] = np.fromfile(self._dir / f"mark-{order['mark']}", "<f4")
        self._adapter.load()
        self._module.eval()
        (x, y), loss, right = self._workload.test, 0.0, []
        for inputs, labels in zip(x.split(_SCORING_BATCH), y.split(_SCORING_BATCH), strict=True):
            output = self._module(inputs)
            loss += float(self._workload.loss_fn(output, labels)) * len(inputs) / len(x)
            if (
                not labels.is_floating_point()
                and isinstance(output, torch.Tensor)
                and output.shape[:-1] == labels.shape
            ):
                right.append(output.argmax(-1) == labels)
        if not math.isfinite(loss):
            raise DivergedError(f"the held-out loss is {loss}")
        return {"loss": loss, "accuracy": float(torch.cat(right).double().mean()) if right else None}

    def _write_mark(self, mark: int) -> None:
        self._adapter.store()
        self._flat.astype("<f4", copy=False).tofile(self._dir / f"mark-{mark}")


@contextlib.contextmanager
def _reporting_divergence() -> Any:
    try:
        yield
    except SparsewireError as error:
        if "has diverged" in str(error):
            raise DivergedError(str(error)) from None
        raise
