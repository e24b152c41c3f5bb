"""A worker's side of a training job."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from ._adapter import adapt
from ._agent import Agent
from ._errors import SparsewireError
from ._job import GRACE_SECONDS, Ticket

_LARGEST = 1e30  # of the figures that a report can carry


class Worker:
    """Keeps `model` in step with a job while your own loop trains it.

    ::

        with Worker(ticket, model, rank=i) as worker:
            for batch in batches:
                ...
                optimizer.step()
                worker.step(loss)

    Joining loads the job's centre into `model`. Leaving the block hands over what has not been sent yet; after an
    exception nothing more is sent. The job goes on either way.

    `rank` is from 0 to the job's `workers` - 1. A worker displaces an earlier one of its rank, unless that one's
    `attempt` is higher. `wait_for` holds the start until so many ranks have joined, for at most `wait_seconds`.
    `planned_steps` tells progress displays how long this worker will train.

    While a server is out of reach, steps go on and only the end of an epoch waits. Any method raises
    SparsewireError if that lasts for the job's `timeout`, if the
    weights turn NaN, if the worker is displaced or if the job ends.
    """

    def __init__(
        self,
        ticket: Ticket,
        model: Any,
        rank: int = 0,
        *,
        attempt: int = 0,
        wait_for: int = 1,
        wait_seconds: float = 30.0,
        planned_steps: int = 0,
    ) -> None:
        if not isinstance(ticket, Ticket):
            raise TypeError(f"ticket must be a Job's ticket, got {type(ticket).__name__}")
        self._rank = operator.index(rank)
        if not 0 <= self._rank < ticket.settings["workers"]:
            raise ValueError(f"rank must be from 0 to {ticket.settings['workers'] - 1}, got {rank}")
        options = {
            "rank": self._rank,
            "attempt": operator.index(attempt),
            "quorum": min(operator.index(wait_for), ticket.settings["workers"]),
            "quorum_wait": float(wait_seconds),
        }
        self._tally = _Tally(operator.index(planned_steps))
        self._exchanging = self._closed = False
        self._adapter = adapt(model)
        self._agent = Agent(self._adapter.size)
        with self._closing_on_error():
            self._agent.deadline = ticket.settings["timeout"] + wait_seconds + GRACE_SECONDS
            self._adapter.bind(self._agent.staging)
            self._adapter.store()
            state = self._agent.call("join", ticket=vars(ticket), layout=self._adapter.layout, options=options)
            self._adapter.load()
        self._period: int = state["period"]
        self._lockstep: bool = state["lockstep"]
        #: The steps and epochs of this rank, those of earlier attempts included.
        self.steps: int = state["steps"]
        self.epochs: int = state["epochs"]
        #: Those of its steps that belong to the epoch it is in.
        self.epoch_steps: int = state["epoch_steps"]
        #: Set once the job's `patience` has run out.
        self.should_stop: bool = state["stop"]

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon()

    def step(self, loss: Any = None, samples: int = 0) -> None:
        """Call after each optimizer step. `loss`, a number or a tensor, and `samples` serve the job's figures."""
        self._check_open()
        self.steps += 1
        self.epoch_steps += 1
        self._tally.add(loss, samples)
        if self._tally.steps >= self._period:
            self._collect(may_skip=not self._lockstep)
            self._exchange()
        elif self._exchanging and self._agent.has_answer():
            self._collect()

    def end_epoch(self, validation_loss: float | None = None, validation_weight: float = 1.0) -> None:
        """Adds to the job's history, and exchanges. The workers' validation losses are averaged by their weights."""
        self._check_open()
        end = {}
        if validation_loss is not None:
            end = {"validation_loss": float(validation_loss), "validation_weight": float(validation_weight)}
            if not abs(end["validation_loss"]) <= _LARGEST:
                raise SparsewireError(f"worker {self._rank} has the validation loss {validation_loss}")
        self.epochs, self.epoch_steps = self.epochs + 1, 0
        self._exchange(epoch_end=end)

    @contextlib.contextmanager
    def center(self) -> Iterator[None]:
        """Gives the model the published centre's weights for the block, to evaluate them. This sends nothing."""
        self._check_open()
        self._collect()
        self._adapter.store()
        own = self._agent.staging.copy()
        self._agent.call("stage")
        self._adapter.load(buffers=False)
        try:
            yield
        finally:
            self._agent.staging[:] = own
            self._adapter.load(buffers=False)

    def close(self) -> None:
        """Hands over what has not been sent yet, and leaves the job."""
        if not self._closed:
            self._exchange(last=True)
            self._abandon()

    def _exchange(self, *, last: bool = False, **report: Any) -> None:
        self._collect()
        with self._closing_on_error():
            self._adapter.store()
            self._agent.send("push", report=self._tally.take() | report, last=last)
            if last:
                self._agent.send("hurry")
                self._agent.receive()
                return
        self._exchanging = True
        if self._lockstep:
            self._collect()

    def _collect(self, *, may_skip: bool = False) -> None:
        """Ends the exchange that is under way, and adds its correction to the weights."""
        if not self._exchanging:
            return
        with self._closing_on_error():
            if not self._agent.has_answer():
                self._agent.send("hurry", may_skip=may_skip)
            self.should_stop = self._agent.receive()["stop"]
            self._adapter.add()
        self._exchanging = False

    def _check_open(self) -> None:
        if self._closed:
            raise SparsewireError(f"worker {self._rank} is closed")

    def _abandon(self) -> None:
        self._closed = True
        self._agent.close()

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._abandon()
            raise


class _Tally:
    """The work since the last push. A tensor's loss stays on its device until then, so steps need not wait for it."""

    def __init__(self, planned: int) -> None:
        self._planned = planned
        self.steps = self._samples = 0
        self._losses: list[Any] = []

    def add(self, loss: Any, samples: int) -> None:
        self.steps += 1
        self._samples += operator.index(samples)
        if loss is not None:
            self._losses.append(loss.detach() if hasattr(loss, "detach") else loss)

    def take(self) -> dict[str, Any]:
        report: dict[str, Any] = {"steps": self.steps, "samples": self._samples, "planned": self._planned}
        if self._losses and abs(loss := sum(map(float, self._losses)) / len(self._losses)) <= _LARGEST:
            report["loss"] = loss
        self.steps = self._samples = self._planned = 0
        self._losses.clear()
        return report
