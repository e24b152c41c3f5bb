"""Finds the losses that the rows give under sound weights, by which a job's divergence is judged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .tensors import LARGEST, Adapter

_GROWTH = 3  # of the weights, which ends the opening
_RISE = 10


class Baseline:
    """The opening is the first steps, for as long as the weights keep their size. A spike is one hard batch.

    The first step's loss alone may be that of an easy batch. The first period's mean may be that of weights which have
    blown up already. The opening ends with the first push.
    """

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._start, self._open = adapter.squares(), True
        self._opening: list[float] = []
        self._latest: list[float] = []
        self._level = 0.0  # the opening's mean or the highest spike

    def add(self, loss: Any) -> None:
        """Follows a step, whose loss is that of the weights before it."""
        if not self._open or loss is None:
            return
        if abs(value := float(loss.detach() if hasattr(loss, "detach") else loss)) <= LARGEST:
            self._opening.append(value)
        now = self._adapter.squares()
        self._open = not any(self._opening) or (now is not None and now <= _GROWTH**2 * (self._start or 0))

    def take(self, losses: Sequence[float]) -> dict[str, float]:
        """Returns the fields for a report of steps with these losses."""
        report = {}
        if self._opening:
            report["opening_loss"] = self._level = sum(self._opening) / len(self._opening)
        self._opening, self._open = [], False
        run = self._latest = [*self._latest[-2:], *losses]
        for before, loss, after in zip(run, run[1:], run[2:], strict=False):
            # Weights that blow up give a loss that builds up, and stays.
            if before / _RISE <= self._level < loss and loss > _RISE * max(_RISE * before, after):
                report["spike"] = self._level = loss
        return report
