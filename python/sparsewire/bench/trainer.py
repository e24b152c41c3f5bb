"""Trains and scores a workload under each method."""

from __future__ import annotations

import contextlib
import functools
import math
import shutil
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..core.errors import SparsewireError
from ..core.job import Ticket
from ..core.keyed.table_file import TableFile
from ..core.tensors import adapt
from ..core.worker import Worker
from ..frameworks.pytorch.embeddings import layers_of
from . import clicks, muon, peers, workloads
from .data import WorkloadError
from .diloco import DiLoCo
from .torchrec_peer import TorchRec

Order = dict[str, Any]
_SCORING_BATCH = 250
_KILL_WAIT_SECONDS = 60


class DivergedError(Exception):
    """The model went to NaN, which is a result of the run."""


class _Share(NamedTuple):
    """The training rows from which one worker draws its batches."""

    first: int
    end: int
    rng: torch.Generator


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
        self._batch_size: int = order["batch_size"] or self._workload.batch_size
        return {}

    def prepare(self, order: Order) -> dict[str, Any]:
        torch.manual_seed(order["seed"])
        self._module = self._workload.model_fn()
        if order["method"].endswith("-muon"):
            self._optimizers = muon.optimizers(self._module)
        else:
            self._optimizers = [self._workload.optimizer_for(self._module)]
        self._rates = [(group, order["rate"] * group["lr"]) for o in self._optimizers for group in o.param_groups]
        for layer in layers_of(self._module).values():
            layer.learning_rate *= order["rate"]
        self._rate: float = order["rate"]
        self._attempt: int = order["attempt"]
        self._drawn = torch.zeros(0, dtype=torch.long)  # rows of the first share that are to come
        ranks = range(self._workers) if order["method"] == "pooled" else [self._rank]
        self._shares = [self._share_of(rank, order["seed"]) for rank in ranks]
        torch.manual_seed(self._shares[0].rng.initial_seed() + 1)  # each worker's own dropout and augmentation
        self._adapter = adapt(self._module)
        self._flat = np.empty(self._adapter.size, np.float32)
        self._adapter.bind(self._flat)
        if self._rank == 0:
            self._write_mark(0)
        adapter = self._adapter
        return {
            "layout": adapter.layout,
            "tables": adapter.tables,
            "shared": adapter.shared,
            "keyed": adapter.describe_keyed(),
            "batch_size": self._batch_size,
        }

    def _share_of(self, rank: int, seed: int) -> _Share:
        rows = len(self._workload.train[0])
        first, end = rows * rank // self._workers, rows * (rank + 1) // self._workers
        rng = torch.Generator().manual_seed(1000 * seed + rank + self._attempt * self._workers)
        return _Share(first, max(first + 1, end), rng)

    def time(self, order: Order) -> dict[str, Any]:
        seconds = timeit.repeat(lambda: self._step(self._module, order["batch_size"], 1), repeat=41, number=1)
        return {"step_seconds": statistics.median(seconds)}

    def _coming(self, count: int) -> torch.Tensor:
        first, end, rng = self._shares[0]
        if count > len(self._drawn):
            self._drawn = torch.cat(
                [self._drawn, torch.randint(first, end, (count - len(self._drawn),), generator=rng)]
            )
        return self._drawn[:count]

    def _upcoming(self, worker: Worker, start: int, stop: int) -> Mapping[str, torch.Tensor]:
        size = worker.batch_size or self._batch_size
        rows = self._coming(min(stop * size, worker.samples_left))[start * size :]
        return self._workload.ids(self._workload.train[0][rows])

    def _step(self, module: torch.nn.Module, size: int, factor: float) -> torch.Tensor:
        for group, rate in self._rates:
            group["lr"] = rate * factor
        x, y = self._workload.train
        others = [torch.randint(first, end, (size,), generator=rng) for first, end, rng in self._shares[1:]]
        rows, self._drawn = torch.cat([self._coming(size), *others]), self._drawn[size:]
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        loss = self._workload.loss_fn(module(self._workload.augment(x[rows])), y[rows])
        loss.backward()
        for optimizer in self._optimizers:
            optimizer.step()
        return loss

    def train(self, order: Order) -> dict[str, Any]:
        with contextlib.ExitStack() as stack:
            module, worker, diloco = self._module.train(), None, None
            received: Callable[[], int] = int  # which gives 0
            if order["ticket"]:
                stack.enter_context(_reporting_divergence())
                ticket, wait_for = Ticket(**order["ticket"]), 1 if self._attempt else self._workers
                worker = Worker(ticket, module, self._rank, attempt=self._attempt, wait_for=wait_for)
                stack.enter_context(worker)
                worker.look_ahead(functools.partial(self._upcoming, worker))
            elif order["method"] not in ("solo", "pooled"):
                if self._adapter.keyed:
                    raise WorkloadError(f"{order['method']} cannot train an sw.Embedding: give it a table with a size")
                group = peers.group(order["method"], Path(order["store"]), self._rank, self._workers)
                received = stack.enter_context(group)
                if order["outer"]:
                    self._read_mark(0)  # the same start for all, without the bytes of a broadcast
                    buffers = [tensor["name"] for tensor in self._adapter.layout if tensor["kind"] == "buffer"]
                    diloco = DiLoCo(module, buffers, **order["outer"])
                elif order["method"] == "torchrec":
                    if order["marks"] != 1:
                        raise WorkloadError("torchrec needs --marks 1, since no worker holds its model")
                    module = TorchRec(module, self._rate)
                    self._rates += module.rates
                else:
                    module = peers.ddp(order["method"], module)
            return self._take_steps(module, worker, diloco, received, order)

    def _take_steps(
        self,
        module: torch.nn.Module,
        worker: Worker | None,
        diloco: DiLoCo | None,
        received: Callable[[], int],
        order: Order,
    ) -> dict[str, Any]:
        nominal = self._batch_size
        done, left, marked, brake = 0, order["steps"] * nominal, 0, _Brake()
        if worker:
            worker.plan(left, (self._shares[0].end - self._shares[0].first) // self._workload.overlap)
            done, left = worker.samples, worker.samples_left  # a replacement goes on from there
        first, start, stalled, share = done, time.perf_counter(), 0.0, done / (done + left)
        while left:
            size = (worker and worker.batch_size) or nominal
            factor = self._workload.schedule(share) * (size / nominal) ** order["scaling"]
            size, cost = min(size, max(2, left)), order["brakes"][share >= 0.5]
            with brake.lasting(cost["fixed"] + cost["per_sample"] * size):
                loss = self._step(module, size, factor)
            done, left, share = done + size, max(0, left - size), share + (1 - share) * min(1, size / left)
            if 0 < order["doomed"] <= done / (done + left):
                self._answer(samples=done)
                time.sleep(_KILL_WAIT_SECONDS)
                raise TimeoutError("the trainer was to be killed, and was not")
            if diloco:
                diloco.step(last=not left)
            if worker:
                before = time.perf_counter()
                worker.step(loss, size)
                left, stalled = worker.samples_left, stalled + time.perf_counter() - before
            if not left and isinstance(module, TorchRec):
                received = functools.partial(int, received())  # gathering is no part of training
                module.gather()
            while self._rank == 0 and marked < done * order["marks"] // (done + left):
                marked += 1
                if not worker:
                    with diloco.center() if diloco else contextlib.nullcontext():
                        self._write_mark(marked)
                self._answer(mark=marked, received=received())
        took = time.perf_counter() - start
        speed = (done - first) / (took - stalled)
        return {"stall": stalled / took, "speed": speed, "received": received(), "samples": first}

    @torch.no_grad()
    def evaluate(self, order: Order) -> dict[str, Any]:
        self._read_mark(order["mark"])
        self._module.eval()
        (x, y), loss, right, scores = self._workload.test, 0.0, [], []
        for start in range(0, len(y), _SCORING_BATCH):
            rows = slice(start, start + _SCORING_BATCH)
            output, labels = self._module(x[rows]), y[rows]
            loss += float(self._workload.loss_fn(output, labels)) * len(labels) / len(y)
            output = output.get("scores") if isinstance(output, dict) else output
            if self._workload.ranked and isinstance(output, torch.Tensor):
                scores.append(output)
            if (
                not labels.is_floating_point()
                and isinstance(output, torch.Tensor)
                and output.shape[:-1] == labels.shape
            ):
                right.append(output.argmax(-1) == labels)
        if not math.isfinite(loss):
            raise DivergedError(f"the held-out loss is {loss}")
        auc = {name: clicks.auc(torch.cat(scores)[rows], y[rows]) for name, rows in self._workload.ranked.items()}
        return {"loss": loss, "accuracy": float(torch.cat(right).double().mean()) if right else None, "auc": auc}

    def _read_mark(self, mark: int) -> None:
        self._flat[:] = np.fromfile(self._dir / f"mark-{mark}", "<f4")
        self._adapter.load()
        for place, (name, table) in enumerate(self._adapter.keyed.items()):
            table.load(TableFile(self._dir / f"mark-{mark}-{place}"), name)

    def _write_mark(self, mark: int) -> None:
        self._adapter.store()
        self._flat.astype("<f4", copy=False).tofile(self._dir / f"mark-{mark}")
        for place, table in enumerate(self._adapter.keyed.values()):
            shutil.copyfile(table.file().path, self._dir / f"mark-{mark}-{place}")


class _Brake:
    """Stands in for a slower machine."""

    def __init__(self) -> None:
        self._owed = 0.0  # a sleep that runs over shortens the next

    @contextlib.contextmanager
    def lasting(self, seconds: float) -> Iterator[None]:
        began = time.perf_counter()
        yield
        if seconds:
            self._owed += seconds
            time.sleep(max(0, self._owed - (time.perf_counter() - began)))
            self._owed -= time.perf_counter() - began


@contextlib.contextmanager
def _reporting_divergence() -> Any:
    try:
        yield
    except SparsewireError as error:
        if "has diverged" in str(error):
            raise DivergedError(str(error)) from None
        raise
