"""What a framework provides to train and to validate one worker's model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Protocol

from .figures import Figures

#: A batch: for each source a NumPy array (masked if it is padded), SparseRows, or a list of values to decode.
Columns = Sequence[Any]


class Step(NamedTuple):
    """The rows of one optimizer step."""

    #: One batch, or those that `accumulate` joins.
    parts: Sequence[Columns]
    #: The share of training that is done.
    progress: float
    #: On the learning rate. None leaves the rate alone.
    factor: float | None
    #: It ends its epoch, unless the worker's quota changes.
    last: bool


class Feed(Protocol):
    """A worker's batches, and its place in the job. Its counts include those of the rank's earlier attempts."""

    #: The epochs, and each one's steps and batches, that the worker has unless balancing changes its quota.
    epochs: int
    steps_per_epoch: int
    batches_per_epoch: int
    #: The worker has validation rows.
    validates: bool

    def counts(self) -> tuple[int, int, int]:
        """Returns the epochs that have ended, the steps in all, and the steps in this epoch."""

    def position(self) -> int:
        """Returns the job's progress in planned steps. Without balancing those are the steps taken."""

    def stopped(self) -> bool:
        """Returns whether the job has been stopped. An epoch that has begun is then not ended."""

    def finished(self) -> bool:
        """Returns whether no epoch is left to begin."""

    def begin_epoch(self) -> int:
        """Seeds Python and NumPy, and returns the seed for the framework."""

    def has_step(self) -> bool:
        """Returns whether the epoch has rows left."""

    def take(self) -> Step:
        """Returns the next step's rows. Call `stepped` or `shrink` before taking more."""

    def stepped(self, loss: Any) -> None:
        """Tells the job of the step. The weights may change."""

    def shrink(self) -> bool:
        """Puts back a step that ran out of memory. Returns False if its rows cannot come in smaller batches."""

    def validation(self, figures: Figures) -> AbstractContextManager[Iterable[Columns]]:
        """Gives the validation rows, and for the block the model has the centre's weights."""

    def end_epoch(self, figures: Figures) -> None:
        """Tells the job of the epoch, and of what validation found."""


class Learner(ABC):
    """Trains one worker's model. Implement `step` for the plain loop, or else `train`."""

    #: What a batch that is too large raises.
    OUT_OF_MEMORY: ClassVar[tuple[type[BaseException], ...]]

    def begin(self, steps: int) -> None:  # noqa: B027
        """Prepares for about so many steps in all, before the worker joins. One that only scores is not begun."""

    def train(self, feed: Feed) -> None:
        """Trains until the feed is finished."""
        while not feed.finished():
            self.begin_epoch(feed.counts()[0], feed.begin_epoch())
            while feed.has_step():
                step = feed.take()
                try:
                    loss = self.step(step.parts, step.progress, step.factor)
                except self.OUT_OF_MEMORY:
                    if not feed.shrink():
                        raise
                else:
                    feed.stepped(loss)
                if feed.stopped():
                    return
            figures = Figures()
            if feed.validates:
                with feed.validation(figures) as batches:
                    self.validate(batches, figures)
            self.end_epoch(figures.numbers())
            feed.end_epoch(figures)

    def begin_epoch(self, epoch: int, seed: int) -> None:  # noqa: B027
        """Seeds dropout and the like. Epochs count from 0."""

    def step(self, parts: Sequence[Columns], progress: float, factor: float | None) -> Any:
        """Takes one optimizer step on the rows of all parts, with a `factor` on the rate, and returns the loss."""
        raise NotImplementedError(f"{type(self).__name__} implements neither step nor train")

    def end_epoch(self, validation: Mapping[str, float]) -> None:  # noqa: B027
        """Gets the means of what `validate` found in this epoch."""

    @abstractmethod
    def validate(self, batches: Iterable[Columns], figures: Figures) -> None:
        """Runs the model in evaluation mode, and adds "loss" and any figures of the user's."""

    def conclude(self, figures: Figures) -> dict[str, float]:
        """Returns the values over all workers' rows. If it has added state, this learner has validated a batch."""
        return figures.numbers()
