"""Joins the variables of Keras's metrics over batches and workers, which gives the values of all their rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..figures import Array, Figures, Join
from .internals import is_stock

_JOINS: dict[Join, Callable[[Array, Array], Any]] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


class MetricStates:
    """Keras's own metrics keep sums. Another may keep extremes, and a trial on two batches shows which it does."""

    def __init__(self, metrics: Sequence[Any]) -> None:
        self._metrics = metrics
        self._owned = [
            (metric, variable) for outer in metrics for metric in _within(outer) for variable in metric._variables
        ]
        self._custom = [not is_stock(type(metric).update_state) for metric, _ in self._owned]

    def _read(self) -> list[Array]:
        return [np.asarray(variable.numpy(), np.float64) for _, variable in self._owned]

    def _reset(self) -> None:
        for metric in self._metrics:
            metric.reset_state()

    def _starts(self) -> list[Array]:
        self._reset()
        return self._read()

    def add_to(self, figures: Figures) -> None:
        """Takes what one batch has left in the metrics."""
        for place, (state, start) in enumerate(zip(self._read(), self._starts(), strict=True)):
            for join in _JOINS if self._custom[place] else list(_JOINS)[:1]:
                figures.add_state(f"keras:{place}:{join}", _gain(join, state, start), join)

    def try_joins(self, update: Callable[[Any], Any], first: Any, second: Any, figures: Figures) -> None:
        """Notes the joins that do not give what one batch after the other gives."""

        def after(*batches: Any) -> list[Array]:
            self._reset()
            for batch in batches:
                update(batch)
            return self._read()

        if not any(self._custom):
            return
        trials = zip(after(), after(first), after(second), after(second), after(first, second), strict=True)
        for place, (start, one, other, again, both) in enumerate(trials):
            if self._custom[place] and _close(other, again):  # a model that samples shows nothing
                fails = [
                    not _close(function(_gain(join, one, start), _gain(join, other, start)), _gain(join, both, start))
                    for join, function in _JOINS.items()
                ]
                figures.add_state(f"keras:{place}:fails", np.array(fails, float), "max")

    @staticmethod
    def are_in(figures: Figures) -> bool:
        return "keras:0:sum" in figures.state()

    def load(self, figures: Figures) -> None:
        """Gives the metrics the state of all rows."""
        state = figures.state()
        for place, ((metric, variable), start) in enumerate(zip(self._owned, self._starts(), strict=True)):
            fails = state.get(f"keras:{place}:fails", [False] * len(_JOINS))
            join = next((join for join, failed in zip(_JOINS, fails, strict=True) if not failed), None)
            if join is None:
                raise ValueError(
                    f'the metric "{metric.name}" cannot be joined over workers, since its variable "{variable.name}" '
                    "is no sum, maximum or minimum: keep those and compute it in result, or pass it in metrics instead"
                )
            joined = state[f"keras:{place}:{join}"]
            variable.assign(np.asarray(joined + start if join == "sum" else joined).astype(variable.dtype))


def _within(metric: Any) -> Iterator[Any]:
    yield metric
    compiled = [*getattr(metric, "_flat_metrics", ()), *getattr(metric, "_flat_weighted_metrics", ())]
    for inner in [each for listed in compiled if listed for each in listed.metrics] if compiled else metric._metrics:
        yield from _within(inner)


def _gain(join: Join, state: Array, start: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a maximum may start infinite
        return state - start if join == "sum" else state


def _close(first: Array, second: Array) -> bool:
    return bool(np.allclose(first, second, rtol=1e-3, atol=1e-5))
