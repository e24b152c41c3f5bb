"""What a worker reports of its training with each push."""

from __future__ import annotations

import time
from typing import Any

from .tensors import LARGEST


class Tally:
    """The work since the last push. A tensor's loss stays on its device until then, so steps need not wait for it."""

    def __init__(self) -> None:
        self._steps = self._samples = 0
        #: Further fields for the next report.
        self.fields: dict[str, int] = {}
        self._losses: list[Any] = []
        self._began: float | None = None  # of the step in progress, if its time counts
        self._timed_batch, self._timed_steps, self._seconds = 0, 0, 0.0
        #: The time of the latest step that was timed.
        self.step_seconds = 0.0

    def start_clock(self) -> None:
        self._began = time.perf_counter()

    def stop_clock(self) -> None:
        """Leaves the next step untimed: it follows other work, or is the first of its size and warms things up."""
        self._began = None

    def add(self, loss: Any, samples: int, *, whole: bool, due: bool) -> None:
        """Counts a step, and times it if it had a `whole` batch. `due` says that a push follows."""
        self._steps += 1
        self._samples += samples
        if loss is not None:
            self._losses.append(loss.detach() if hasattr(loss, "detach") else loss)
        if due:  # waits for a GPU, whose backlog is part of the steps' time
            self._losses = list(map(float, self._losses))
        if self._began is None or not whole:
            return
        if samples != self._timed_batch:
            self._timed_batch, self._timed_steps, self._seconds = samples, 0, 0.0
        self._timed_steps += 1
        self.step_seconds = time.perf_counter() - self._began
        self._seconds += self.step_seconds

    def losses(self) -> list[float]:
        """Leaves out NaN, which is the mean loss of a batch with nothing to count, and what has overflowed."""
        return [loss for loss in map(float, self._losses) if abs(loss) <= LARGEST]

    def take(self) -> dict[str, Any]:
        report: dict[str, Any] = {"steps": self._steps, "samples": self._samples, **self.fields}
        if losses := self.losses():
            report["loss"] = sum(losses) / len(losses)
        if self._timed_steps:  # a few digits are enough, and each is sent
            report |= {"batch": self._timed_batch, "step_seconds": float(f"{self._seconds / self._timed_steps:.3g}")}
        self._steps, self._samples, self._timed_steps, self._seconds = 0, 0, 0, 0.0
        self.fields, self._losses = {}, []
        return report
