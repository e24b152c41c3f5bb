"""Runs a Keras model's own `test_step`, and gathers its loss and its metrics so that all workers' join exactly."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np

from ..figures import Figures
from . import devices
from .internals import intercepted
from .metrics import MetricStates
from .terms import Terms


class Validation:
    def __init__(self, model: Any, terms: Terms, device: str) -> None:
        self._model, self._terms = model, terms
        self._test = devices.compile_on(device, self._run_test, eagerly=model.run_eagerly)
        self._own_loss = any(
            getattr(type(model), name) is not getattr(keras.Model, name) for name in ("test_step", "compute_loss")
        )
        # These are noted when the step is traced.
        self._loss_terms: list[tuple[str, float]] = []  # the name and the weight of each
        #: For each figure that is a metric's result: that metric, and the key if the result is a dict.
        self._results: dict[str, tuple[Any, str | None]] = {}

    def _run_test(self, data: Any) -> tuple[dict[str, Any], list[Any]]:
        sources: dict[int, tuple[Any, str | None, Any]] = {}  # by the id of a value, which must stay alive

        def note(metric: Any, result: Callable[[], Any]) -> Any:
            value = result()
            for key, one in value.items() if isinstance(value, dict) else [(None, value)]:
                sources[id(one)] = metric, key, one
            return value

        with contextlib.ExitStack() as stack:
            terms = stack.enter_context(self._terms.noted())
            for metric in self._model.metrics:
                stack.enter_context(intercepted(metric, "result", functools.partial(note, metric)))
            figures = dict(self._model.test_step(data))
        if "loss" not in figures:
            raise ValueError(f'test_step must return a dict with "loss" in it, got {sorted(figures)}')
        self._loss_terms = [(term.name, term.loss_weight) for term in terms]
        exact = {"loss", *(f"{term.name}_loss" for term in terms if len(terms) > 1)}
        self._results = {k: sources[id(v)][:2] for k, v in figures.items() if id(v) in sources and k not in exact}
        plain = {k: v for k, v in figures.items() if k == "loss" or (k not in exact and k not in self._results)}
        return plain, [(term.total, term.weight, term.value) for term in terms]

    def _states(self) -> MetricStates:
        return MetricStates(list({id(metric): metric for metric, _ in self._results.values()}.values()))

    def run(self, batches: Iterable[tuple[Any, int]], figures: Figures) -> None:
        """Takes what `test_step` does, and the number of its rows."""
        rest: list[tuple[float, float, float, int]] = []
        counted, earlier = False, None
        for place, (data, rows) in enumerate(batches):
            plain, terms = self._score(data)
            self._states().add_to(figures)
            for name in plain.keys() - {"loss"}:
                figures.add_mean(name, float(np.mean(plain[name])), rows)
            counted |= self._add_terms(terms, figures) or not terms
            rest.append((*self._rest(data, rows, self._beyond_terms(plain, terms)), rows))
            if place < 2:
                self._states().try_joins(self._test, earlier or data, data, figures)
                earlier = data
        for weighted, weight, regular, rows in rest if counted else ():
            figures.add_mean("loss", weighted, weight, term=len(self._loss_terms))
            figures.add_mean("loss", regular, rows, term=len(self._loss_terms) + 1)
        for name, value in self._metric_values(figures).items():  # of these rows alone, until `conclude`
            figures.add_mean(name, value, 1)

    def _score(self, data: Any) -> Any:
        self._model.reset_metrics()
        return self._test(data)

    def _add_terms(self, terms: list[Any], figures: Figures) -> bool:
        """Returns whether any has counted something."""
        for place, ((name, scale), (total, weight, _)) in enumerate(zip(self._loss_terms, terms, strict=True)):
            mean = float(total) / (float(weight) or 1)
            figures.add_mean("loss", scale * mean, float(weight), term=place)
            if len(terms) > 1:
                figures.add_mean(f"{name}_loss", mean, float(weight))
        return any(float(weight) for _, weight, _ in terms)

    def _beyond_terms(self, plain: dict[str, Any], terms: list[Any]) -> float:
        values = (scale * float(value) for (_, scale), (*_, value) in zip(self._loss_terms, terms, strict=True))
        return float(plain["loss"]) - sum(values)

    def _rest(self, data: Any, rows: int, rest: float) -> tuple[float, float, float]:
        """Splits the rest of a loss into a weighted mean, with its weight, and what no weight touches.

        Keras adds only regularisers. What the user's own code adds shows its kind when the weights are doubled.
        """
        if len(data) < 3:
            return 0.0, rows, rest
        weight = float(np.sum(data[2]))
        weighted = self._beyond_terms(*self._score((*data[:2], 2 * data[2]))) - rest if self._own_loss else 0.0
        return weighted * rows / (weight or 1), weight, rest - weighted

    def conclude(self, figures: Figures, sample: Any) -> dict[str, float]:
        """A worker without validation rows builds its metrics on `sample`."""
        if not self._results and sample is not None and MetricStates.are_in(figures):
            self._score(sample)
        return figures.numbers() | self._metric_values(figures)

    def _metric_values(self, figures: Figures) -> dict[str, float]:
        """A metric with a value for each class gives their mean, as in Keras's progress bar."""
        if not MetricStates.are_in(figures):
            return {}
        self._states().load(figures)
        return {
            name: float(np.mean(metric.result() if key is None else metric.result()[key]))
            for name, (metric, key) in self._results.items()
        }
