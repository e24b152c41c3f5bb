"""A worker's side of a training job."""

from __future__ import annotations

import base64
import contextlib
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import messages, notes
from .agent import Agent
from .baseline import Baseline
from .errors import SparsewireError
from .extra_state import ExtraState
from .job import GRACE_SECONDS, Ticket
from .pulse import Pulse
from .schedule import Schedule
from .tally import Tally
from .tensors import LARGEST, adapt


class Worker:
    """Keeps `model` in step with a job while your own loop trains it.

    ::

        with Worker(ticket, model, rank=i) as worker:
            for batch in batches:
                ...
                optimizer.step()
                worker.step(loss)

    Joining loads the job's centre into `model`. Leaving the block hands over what has not been sent yet; after an
    exception nothing more is sent. The job goes on either way. A job's only worker trains as it would without one.

    `rank` is from 0 to the job's `workers` - 1. A worker displaces an earlier one of its rank, unless that one's
    `attempt` is higher. `wait_for` holds the start until so many ranks have joined, for at most `wait_seconds`.

    In a job with a `batch_size`, draw each batch at `worker.batch_size`, which follows this worker's speed. After
    `plan`, train while there are `samples_left`, and all workers end together.

    While a server is out of reach, steps go on and only the end of an epoch waits. Any method raises
    SparsewireError if that lasts for the job's `timeout`, if the weights turn NaN, if a frozen tensor is unfrozen,
    if the worker is displaced or if the job ends.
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
    ) -> None:
        if not isinstance(ticket, Ticket):
            raise TypeError(f"ticket must be a Job's ticket, got {type(ticket).__name__}")
        self._rank = operator.index(rank)
        if not 0 <= self._rank < ticket.settings["workers"]:
            raise ValueError(f"rank must be from 0 to {ticket.settings['workers'] - 1}, got {rank}")
        join = operator.index(attempt), min(operator.index(wait_for), ticket.settings["workers"]), float(wait_seconds)
        self._tally = Tally()
        self._nominal: int = ticket.settings["batch_size"]
        self._quota, self._most = 0, sys.maxsize
        self._anchor = 0, 0.0  # the samples and the share done when the quota last changed
        self._exchanging = self._partial = self._closed = False
        self._adapter = adapt(model)
        self._ticket, self._extras = ticket, ExtraState(self._adapter, follow=True)
        self._agent = Agent(self._adapter.size)
        self._pulse = Pulse(self._agent, ticket.settings["lease"], ticket.settings["timeout"])
        with self._closing_on_error():
            self._agent.deadline = ticket.settings["timeout"] + wait_seconds + GRACE_SECONDS
            self._adapter.bind(self._agent.staging)
            self._adapter.store()
            state = self._agent.call(messages.Join(vars(ticket), self._adapter.layout, self._rank, *join))
            self._adapter.load()
            self._extras.merge(notes.fetch(self._agent, ticket, notes.EXTRA_STATE))
            self._baseline = Baseline(self._adapter, self._agent.staging)
            self._adapter.watch([int(place) for place in ticket.settings.get("tables", "").split(",") if place])
        self._schedule = Schedule(patient=self._adapter.on_accelerator() and ticket.settings["staleness"] is None)
        self._lockstep: bool = state["lockstep"]
        self._lone, self._whole_epochs = state["lone"], state["whole_epochs"]
        #: The steps, samples and epochs of this rank, those of earlier attempts included.
        self.steps: int = state["steps"]
        self.samples: int = state["samples"]
        self.epochs: int = state["epochs"]
        #: Those that belong to the epoch it is in.
        self.epoch_steps: int = state["epoch_steps"]
        self.epoch_samples: int = state["epoch_samples"]
        #: The rows to put in the next batch. None if the job has no `batch_size`.
        self.batch_size: int | None = None
        #: Set once the job's `patience` has run out, or a callback has stopped the fit.
        self.should_stop = False
        self._hear(state["news"])

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon()

    def plan(self, samples: int, rows: int = 0) -> None:
        """Says that this rank means to train on so many `samples` in all, drawn from so many `rows`.

        The job may move samples between ranks, but leaves each enough for one pass over its rows.
        """
        samples, rows = operator.index(samples), operator.index(rows)
        if not 0 <= min(samples, rows) <= max(samples, rows) <= 1 << 40:
            raise ValueError(f"samples and rows must be from 0 to 2**40, got {samples} and {rows}")
        self._quota = self._quota or samples  # an earlier attempt's quota stands
        self._tally.notes |= {"planned": self._quota, "rows": rows}

    @property
    def samples_left(self) -> int:
        """What is left of this rank's quota, after `plan`."""
        return max(0, self._quota - self.samples)

    @property
    def progress(self) -> float:
        """How far training is, from 0 to 1, for a learning-rate schedule. Workers in waves each get their own part."""
        first, last = self._stretch
        return first + (last - first) * self._share_done()

    def _share_done(self) -> float:
        """A new quota changes how fast this grows, and does not make it jump."""
        samples, share = self._anchor
        if not self.samples_left:
            return 1.0 if self._quota else 0.0
        return share + (1 - share) * (self.samples - samples) / (self._quota - samples)

    def shrink_batch(self) -> bool:
        """Call when a batch ran out of memory. Returns False if it had not been enlarged, and so cannot shrink."""
        if self.batch_size is None or self.batch_size <= self._nominal:
            return False
        self._tally.notes["too_large"] = self.batch_size
        self._most = self.batch_size = max(self._nominal, self.batch_size * 3 // 4)
        self._tally.stop_clock()
        return True

    def step(self, loss: Any = None, samples: int = 0) -> None:
        """Call after each optimizer step. `loss` is a number or a tensor, and `samples` is by default `batch_size`."""
        self._check_open()
        size = self.batch_size
        samples = operator.index(samples) or size or 0
        self.steps, self.epoch_steps = self.steps + 1, self.epoch_steps + 1
        self.samples, self.epoch_samples = self.samples + samples, self.epoch_samples + samples
        due = self._schedule.due(self._tally.steps + 1, exchanging=self._exchanging)
        self._baseline.add(loss)
        self._tally.add(loss, samples, whole=size in (None, samples), due=due)
        if due:
            self._collect(may_skip=not self._lockstep)
            self._exchange()
        elif self._exchanging and self._agent.has_answer():
            self._collect()
        if self.batch_size == size:
            self._tally.start_clock()
        else:
            self._tally.stop_clock()

    def end_epoch(self, validation_loss: float | None = None, validation_weight: float = 1.0) -> None:
        """Adds to the job's history, and exchanges. The workers' validation losses are averaged by their weights."""
        self._end_epoch(validation_loss, validation_weight, {})

    def _share_scores(self, note: bytes) -> list[bytes]:
        """Leaves this epoch's validation scores with the job. The last worker to do so gets those of all."""
        self._collect()
        with self._closing_on_error():
            notes.post(self._agent, self._ticket, self.epochs + 1, self._rank, note)
            return notes.fetch(self._agent, self._ticket, self.epochs + 1)

    def _end_epoch(self, validation_loss: float | None, validation_weight: float, scores: dict[str, Any]) -> None:
        self._check_open()
        end = {}
        if validation_loss is not None:
            end = {"validation_loss": float(validation_loss), "validation_weight": float(validation_weight)}
            if not abs(end["validation_loss"]) <= LARGEST:
                cause = "it has diverged, or its validation rows hold nothing to count"
                raise SparsewireError(f"worker {self._rank} has the validation loss {validation_loss}: {cause}")
        self.epochs, self.epoch_steps, self.epoch_samples = self.epochs + 1, 0, 0
        self._exchange(epoch_end=end, scores=scores or None)
        self._tally.stop_clock()

    @contextlib.contextmanager
    def center(self) -> Iterator[None]:
        """Gives the model the published centre's weights for the block, to evaluate them. This sends nothing.

        A job's only worker keeps its own weights, since those are the job's model.
        """
        self._check_open()
        self._collect()
        self._adapter.store()
        own = self._agent.staging.copy()
        self._agent.call(messages.Stage())
        self._adapter.load(buffers=False)
        try:
            yield
        finally:
            self._agent.staging[:] = own
            self._adapter.load(buffers=False)
            self._tally.stop_clock()

    def close(self) -> None:
        """Hands over what has not been sent yet, and leaves the job."""
        if not self._closed:
            self._exchange(last=True)
            self._abandon()

    def _exchange(self, *, last: bool = False, **report: Any) -> None:
        self._collect()
        with self._closing_on_error():
            ending = "epoch_end" in report
            self._adapter.check_frozen(thorough=last or (ending and self.epochs == 1))
            if last or ending:
                notes.post_extra_state(self._agent, self._ticket, self._rank, self._extras.news())
            if whole := last or (ending and self._whole_epochs):  # any row may hold a remainder
                self._adapter.store()
            starts = None if whole else self._adapter.store_moved()
            self._partial = starts is not None
            rows = "" if starts is None else base64.b64encode(starts.astype("<i8").tobytes()).decode()
            report |= self._baseline.take(self._tally.losses()) | self._tally.take()
            self._agent.send(messages.Push(report, last, self._partial, rows))
            if last:
                self._agent.send(messages.Hurry(may_skip=False))
                self._agent.receive(messages.Push)
                return
        self._exchanging = True
        self._schedule.restart()
        if self._lockstep:
            self._collect()

    def _collect(self, *, may_skip: bool = False) -> None:
        """Ends the exchange that is under way, and adds its correction to the weights."""
        if not self._exchanging:
            return
        with self._closing_on_error():
            if not self._agent.has_answer():
                self._agent.send(messages.Hurry(may_skip))
            self._hear(news := self._agent.receive(messages.Push))
            if self._partial:
                starts = np.frombuffer(base64.b64decode(news["rows"]), "<i8")
                self._adapter.add_moved(news["share"], starts, taken=news["taken"])
            elif not self._lone:
                self._adapter.add(news["share"])
        self._exchanging = False

    def _hear(self, news: messages.News) -> None:
        self.should_stop = news["stop"]
        self._schedule.follow(news)
        if (quota := news["quota"] or self._quota) != self._quota and self._quota:
            self._anchor = self.samples, self._share_done()
        self._quota = quota
        self._stretch: tuple[float, float] = news["begins"], news["ends"]
        if news["batch"]:
            self.batch_size = min(news["batch"], self._most)

    def _check_open(self) -> None:
        if self._closed:
            raise SparsewireError(f"worker {self._rank} is closed")
        self._pulse.note_progress()

    def _abandon(self) -> None:
        self._closed = True
        self._adapter.unwatch()
        self._pulse.stop()
        self._agent.close()

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._abandon()
            raise
