"""A worker's side of a training job."""

from __future__ import annotations

import contextlib
import math
import operator
import sys
import time
from collections.abc import Collection, Iterator
from typing import Any

from . import messages, notes
from .baseline import Baseline
from .errors import SparsewireError
from .extra_state import ExtraState
from .job import GRACE_SECONDS, Ticket
from .keyed.shards import Shards, Upcoming
from .keyed.sized import SizedTable
from .pulse import Pulse
from .spool import Spool
from .staging import Staging
from .tally import Tally
from .tensors import LARGEST, Arrival, adapt

#: The share of a step's time for which the loop passes fragments before it trains on. The rest follow later steps.
_SWEEP_SHARE = 0.25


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

    In a long run, the model's optimizers step at a share of their learning rates, which the job chooses. So give them
    the rates that you would under DDP.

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
        quorum = min(operator.index(wait_for), ticket.settings["workers"])
        join = self._rank, operator.index(attempt), quorum, float(wait_seconds)
        self._tally = Tally()
        self._nominal: int = ticket.settings["batch_size"]
        self._quota, self._most = 0, sys.maxsize
        self._anchor = 0, 0.0  # the samples and the share done when the quota last changed
        self._closed = False
        self._arrival: Arrival | None = None  # of a fragment that is on its way to the window
        self._may_damp = ticket.settings["rule"] == "whiten" and ticket.settings["workers"] > 1
        self._adapter = adapt(model)
        self._ticket, self._extra_state = ticket, ExtraState(self._adapter, follow=True)
        self._rows: Shards | None = None
        if self._adapter.keyed or ticket.settings.get("keyed") or ticket.settings.get("tables"):
            self._rows = Shards(self._adapter.keyed, ticket.settings, 2 * ticket.settings["timeout"] + GRACE_SECONDS)
        with self._rows.link.theirs if self._rows else contextlib.nullcontext() as theirs:
            self._staging = Staging(self._adapter, socket := theirs.fileno() if theirs else 0)
        self._agent = self._staging.agent
        self._pulse = Pulse(self._agent, ticket.settings["lease"], ticket.settings["timeout"])
        with self._closing_on_error():
            self._agent.deadline = ticket.settings["timeout"] + wait_seconds + GRACE_SECONDS
            accelerated = self._adapter.on_accelerator()
            prepared = self._agent.call(
                messages.Prepare(vars(ticket), self._adapter.layout, *join, accelerated, socket)
            )
            self._staging.prime(prepared["fragments"])
            state = self._agent.call(messages.Join())
            self._staging.load()
            self._extra_state.merge(notes.fetch(self._agent, ticket, notes.EXTRA_STATE))
            if self._rows:
                lone, tables = ticket.settings["workers"] == 1, self._adapter.set_apart(prepared["tables"])
                self._rows.join({name: SizedTable(*table, lone=lone) for name, table in tables.items()})
            self._baseline = Baseline(self._adapter)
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
        self._hear(state["order"])
        if self._rows:
            self._rows.counting = not self.epochs

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon()

    def plan(self, samples: int, rows: int = 0) -> None:
        """Says that this rank means to train on so many `samples` in all, drawn from so many `rows`.

        The job may move samples between ranks, but leaves each one pass over its rows, if it planned as much.
        """
        samples, rows = operator.index(samples), operator.index(rows)
        if not 0 <= min(samples, rows) <= max(samples, rows) <= 1 << 40:
            raise ValueError(f"samples and rows must be from 0 to 2**40, got {samples} and {rows}")
        self._quota = self._quota or samples  # an earlier attempt's quota stands
        self._tally.fields |= {"planned": self._quota, "rows": rows}

    def look_ahead(self, upcoming: Upcoming) -> None:
        """Has the rows of embedding tables fetched before the steps that need them, while training goes on.

        `upcoming(start, stop)` returns, by a layer's name, the ids of those coming steps. The next one is step 0.
        """
        if self._rows:
            self._rows.upcoming = upcoming

    def _table_names(self) -> Collection[str]:
        """Those of the tensors whose rows travel by themselves."""
        return self._rows.sized_names() if self._rows else ()

    @property
    def samples_left(self) -> int:
        """What is left of this rank's quota, after `plan`."""
        return max(0, self._quota - self.samples)

    @property
    def progress(self) -> float:
        """How far training is, from 0 to 1, for a learning-rate schedule. Workers in waves each get their own part."""
        first, last = self._range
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
        self._tally.fields["too_large"] = self.batch_size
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
        due = self.steps >= self._due_step or time.monotonic() >= self._due_time
        self._baseline.add(loss)
        self._tally.add(loss, samples, whole=size in (None, samples), due=due)
        until = time.monotonic() + _SWEEP_SHARE * self._tally.step_seconds
        if self._rows:
            with self._closing_on_error():
                self._rows.step()
        if due:
            self._ask("train")
        if self._exchanging and (self._sweeping or not due):
            self._obey_news(until)
        if self.batch_size == size:
            self._tally.start_clock()
        else:
            self._tally.stop_clock()

    def _obey_news(self, until: float) -> None:
        """Obeys an order that has come unasked. If fragments follow it, it waits for those until a time."""
        with self._closing_on_error():
            self._pass_on(until)
            while self._agent.has_answer(max(0, until - time.monotonic()) if self._sweeping else 0):
                self._obey(self._agent.receive(messages.Ask))
                self._pass_on(until)
                if not self._sweeping or time.monotonic() >= until:
                    return

    def _pass_on(self, until: float) -> None:
        """Hands the agent the fragment that is being copied, if that arrives by a time."""
        if self._arrival and self._arrival(until):
            self._arrival = None
            self._agent.send(messages.Passed())

    def end_epoch(self, validation_loss: float | None = None, validation_weight: float = 1.0) -> None:
        """Adds to the job's history. The workers' validation losses are averaged by their weights.

        It also exchanges, in the first eight epochs, with a validation loss and in a job with `patience`.
        """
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
        if self._rows:  # a further pass sees the same ids again
            self._rows.counting = False
        validated = validation_loss is not None or scores.get("metrics")  # the next validation must see a new centre
        self._ask("exchange" if validated else "end_epoch", epoch_end=end, scores=scores or None)
        self._tally.stop_clock()

    @contextlib.contextmanager
    def center(self) -> Iterator[None]:
        """Gives the model the published centre's weights for the block, to evaluate them. Only tables travel for that.

        A job's only worker keeps its own weights, since those are the job's model.
        """
        self._check_open()
        self._collect()
        rows = self._rows.as_on_shards() if self._rows else contextlib.nullcontext()
        with contextlib.closing(Spool(self._adapter.size)) as own, rows:
            own.write(self._adapter)
            if self._ticket.settings["workers"] > 1:
                self._agent.call(messages.Stage(0))
                self._staging.load(buffers=False)
            try:
                yield
            finally:
                own.read(self._adapter, buffers=False)
                self._tally.stop_clock()

    def close(self) -> None:
        """Hands over what has not been sent yet, and leaves the job."""
        if not self._closed:
            self._ask("leave")
            self._abandon()

    def _collect(self) -> None:
        """Ends the exchange that is under way, if any."""
        if self._exchanging:
            self._ask("rest")

    def _ask(self, need: str, **report: Any) -> None:
        """Obeys the agent's orders until the need is met. internal/exchange/order.go says what they mean."""
        with self._closing_on_error():
            self._agent.send(messages.Ask(need, self.steps))
            while True:
                self._pass_on(math.inf)
                self._obey(order := self._agent.receive(messages.Ask))
                if order["copy"]:
                    self._copy(need, report)
                if order["final"]:
                    return

    def _obey(self, order: messages.Order) -> None:
        if order["add"]:
            self._adapter.add(order["share"])
        if order["adopt"]:
            self._adapter.adopt()
        if order["add_fragment"]:
            self._staging.add(order["add_fragment"], order["share"])
            self._agent.send(messages.Passed())
        if order["copy_fragment"]:
            self._arrival = self._staging.start_storing(order["copy_fragment"])
        self._hear(order)

    def _copy(self, need: str, report: dict[str, Any]) -> None:
        self._adapter.check_frozen(thorough=need == "leave" or (need != "train" and self.epochs == 1))
        if self._rows:
            report = report | {"rows_pending": not self._rows.hand_over(need)}
        if need != "train":
            notes.post_extra_state(self._agent, self._ticket, self._rank, self._extra_state.news())
        self._adapter.store()
        report |= self._baseline.take(self._tally.losses()) | self._tally.take()
        self._agent.send(messages.Copied(report, self._rows.handed_over if self._rows else 0))

    def _hear(self, order: messages.Order) -> None:
        self.should_stop, self._exchanging = order["stop"], order["exchanging"]
        self._sweeping = order["sweeping"]
        self._due_step, self._due_time = order["step"], time.monotonic() + (order["seconds"] or math.inf)
        if (quota := order["quota"] or self._quota) != self._quota and self._quota:
            self._anchor = self.samples, self._share_done()
        self._quota = quota
        self._range: tuple[float, float] = order["begins"], order["ends"]
        if self._rows:
            self._rows.pace(order["period"])
        if self._may_damp:
            self._adapter.damp(order["damping"])
        if order["batch"]:
            self.batch_size = min(order["batch"], self._most)

    def _check_open(self) -> None:
        if self._closed:
            raise SparsewireError(f"worker {self._rank} is closed")
        self._pulse.note_progress()

    def _abandon(self) -> None:
        self._closed = True
        self._adapter.undamp()
        self._pulse.stop()
        if self._rows:
            self._rows.close()
        self._agent.close()

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._abandon()
            raise
