"""What a framework provides to train and to validate one worker's model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from .figures import Figures

#: A batch: for each source a NumPy array (masked if it is padded), SparseRows, or a list of values to decode.
Columns = Sequence[Any]


class Learner(ABC):
    """Trains one worker's model."""

    #: What a batch that is too large raises.
    OUT_OF_MEMORY: ClassVar[tuple[type[BaseException], ...]]

    @abstractmethod
    def begin(self, steps: int) -> None:
        """Prepares for about so many steps in all. One that only scores is not begun."""

    @abstractmethod
    def begin_epoch(self, epoch: int, seed: int) -> None:
        """Seeds dropout and the like. Epochs count from 0."""

    @abstractmethod
    def step(self, parts: Sequence[Columns], progress: float, factor: float | None) -> Any:
        """Takes one optimizer step on the rows of all parts, with a `factor` on the rate, and returns the loss."""

    def end_epoch(self, validation: Mapping[str, float]) -> None:  # noqa: B027
        """Gets the means of what `validate` found in this epoch."""

    @abstractmethod
    def validate(self, batches: Iterable[Columns], figures: Figures) -> None:
        """Runs the model in evaluation mode, and adds "loss" and any figures of the user's."""

    def conclude(self, figures: Figures) -> dict[str, float]:
        """Returns the values over all workers' rows. If it has added state, this learner has validated a batch."""
        return figures.numbers()

    @abstractmethod
    def evidence(self) -> Any:
        """Call after a step or a validation."""
