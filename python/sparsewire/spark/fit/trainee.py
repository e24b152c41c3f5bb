"""A model in a task, with the rows of its partition and all that the task has found out about the two."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...frameworks.base import Columns, Evidence, Input, Source, match
from ...frameworks.figures import Figures
from ...frameworks.meaning import Meaning
from ..data import classes, labels
from ..data.batches import RowStream, as_columns, take
from ..data.cache import RowCache
from ..data.labels import LabelFacts
from ..data.padding import ignoring_padding
from ..data.rows import RowChecker, good_rows
from . import metrics
from .recipe import Recipe

_SAMPLE_ROWS = 8
_CHEAP_PADDING = 16  # arrays up to this length are always padded to the longest


@dataclass(frozen=True)
class Findings:
    """What one task has found out. The driver joins those of all."""

    rows: int
    validation_rows: int
    skipped: int
    shapes: list[list[int]]
    labels: list[LabelFacts]
    #: With a task only if the user has named one. Its width is 0 if the model gives no output that can be read.
    meaning: Meaning
    output: str
    evidence: Evidence
    inputs: list[Input]
    ignores_padding: bool
    blurred: set[str]


def texts_of_output(output: str, sources: Sequence[Source]) -> Source | None:
    """Returns the label column of the first output, if that holds text."""
    given = [source for source in sources if source.role == "label"]
    named = [source for source in given if source.name == output] or given
    return named[0] if named and named[0].classes is not None else None


def label_of_output(output: str, meaning: Meaning, facts: Sequence[LabelFacts]) -> LabelFacts | None:
    places = labels.places_for(output, meaning, [f.name for f in facts], [f.width for f in facts])
    return labels.joined([facts[place] for place in places]) if places else None


class Trainee:
    """Call `read` and then `prepare`, and close it."""

    def __init__(self, recipe: Recipe, checkers: Sequence[RowChecker], *, to_train: bool) -> None:
        # The model comes first, so that a missing package is named before a partition is read.
        self.framework, self.settings = recipe.open(to_train=to_train)
        self._checkers, self._marked = checkers, recipe.sources[-1].role == "validation"
        self._sources = [source for source in recipe.sources if source.role != "validation"]
        self._labels = {i: LabelFacts(s.name) for i, s in enumerate(self._sources) if s.role == "label"}
        self._metrics = metrics.wanted(self.settings["metrics"], self.settings["monitor"])
        listed = any(self._sources[i].decoded for i in self._labels)
        self._meaning, self._output = Meaning(listed=listed), ""
        self._first: list[Any] = []  # a few rows, as `as_columns` gives them
        self._sample: Columns = []  # the same, as a batch
        self._inputs: list[Input] = []
        self._skipped = 0
        self.training, self.validation = RowCache(), RowCache()

    def close(self) -> None:
        self.training.close()
        self.validation.close()

    def read(self, batches: Iterable[pa.RecordBatch]) -> None:
        for given in batches:
            arrays = [
                classes.numbered(column, c.source) for column, c in zip(given.columns, self._checkers, strict=True)
            ]
            batch = pa.RecordBatch.from_arrays(arrays, given.schema.names)
            good = good_rows(batch.columns, self._checkers, skip=self.settings["on_bad_rows"] == "skip")
            if not good.all():
                self._skipped += int((~good).sum())
                batch = batch.filter(pa.array(good))
            for i, facts in self._labels.items():
                self._labels[i] = facts | LabelFacts.of(facts.name, batch.column(i))
            if batch.num_rows and not self._sample:
                some = np.arange(min(batch.num_rows, _SAMPLE_ROWS, self.settings["batch_size"]))
                self._first = as_columns(batch.take(some).columns[: len(self._sources)], self._sources)
                self._sample = take(self._first, self._sources, some)
            if self._marked:
                held_out, batch = batch.columns[-1], batch.select(range(batch.num_columns - 1))
                self.validation.append(batch.filter(held_out))
                batch = batch.filter(pc.invert(held_out))
            self.training.append(batch)
        self.training.seal()
        self.validation.seal()

    def prepare(self, whole_labels: Sequence[bool] | None = None) -> None:
        """Looks at the model's output for a few rows, checks the labels against it, and makes the learner."""
        settings, facts = self.settings, list(self._labels.values())
        # A model that only its own step can call, such as a GAN, trains all the same.
        needed = settings["task"] or self._metrics or isinstance(settings["output_col"], list)
        with contextlib.nullcontext() if needed else contextlib.suppress(Exception):
            self._look_at_output()
        with contextlib.suppress(Exception):  # from a model that takes only one length
            self._trim_padding()
        if texts := texts_of_output(self._output, self._sources):
            labels.check_texts(self._meaning, texts.name, texts.classes or ())
        if settings["task"] and (label := label_of_output(self._output, self._meaning, facts)):
            labels.check(self._meaning, label, task_loss=settings["loss_fn"] is None and settings["step_fn"] is None)
        self.learner = self.framework.learner(self._meaning, whole_labels or [f.whole for f in facts])

    def _look_at_output(self) -> None:
        outputs = self.framework.predict(self._sample)
        if isinstance(self.settings["output_col"], list):
            match(self.settings["output_col"], list(outputs), "output_col")
        name, output = next(iter(outputs.items()))
        output = output.reshape(len(self._sample[0]), -1)
        form = self.framework.form(self._sample, output)
        self._meaning = Meaning(self.settings["task"], form, output.shape[1], self._meaning.listed)
        self._output, self._inputs = name, self.framework.inputs(self._sample)

    def _trim_padding(self) -> None:
        """Pads less from now on, if rows give the same outputs that way and each column has shown that."""
        longest = {i: source.padding.longest for i, source in enumerate(self._sources) if source.padding}
        if max(longest.values(), default=0) <= _CHEAP_PADDING:
            return
        trimmed = ignoring_padding(self._sources)
        rows = [take(self._first, trimmed, [row]) for row in range(len(self._sample[0]))]
        if not all(any(row[i].count() and row[i].shape[1] < n for row in rows) for i, n in longest.items()):
            return
        outputs = [next(iter(self.framework.predict(batch).values())).ravel() for batch in (self._sample, *rows)]
        padded, alone = outputs[0].reshape(len(rows), -1), np.stack(outputs[1:])
        if abs(padded - alone).max() < 1e-4 * np.ptp(padded, axis=0).max():
            self._sources = trimmed

    def stream(self, rows: RowCache, seed: Sequence[int], start: int = 0) -> RowStream:
        return RowStream(rows, self._sources, seed, start)

    def batch(self, columns: Columns) -> Columns:
        """Makes the rows of a stream ready for the learner."""
        if not self._meaning.listed:
            return columns
        return [labels.multi_hot(c, self._meaning.width) if i in self._labels else c for i, c in enumerate(columns)]

    def meaning(self) -> Meaning:
        """As far as this task's own rows show it."""
        label = label_of_output(self._output, self._meaning, list(self._labels.values()))
        return labels.infer(self._meaning, self.learner.evidence(), label)[0]

    def validation_batches(self, figures: Figures, meaning: Meaning | None = None) -> Iterator[Columns]:
        """Yields the validation rows for the learner, and adds what the metrics need of the model as it is then."""
        stream, left = self.stream(self.validation, [0]), self.validation.rows
        while left:
            yield (columns := self.batch(stream.take(self.settings["batch_size"])))
            left -= len(columns[0])
            if self._metrics:
                meaning = meaning or self.meaning()
                metrics.check_task(self._metrics, meaning.task)
                weight = {"weight": columns[-1]} if self._sources[-1].role == "weight" else {}
                rows = self._output_and_label(columns, meaning) | weight
                metrics.add_outputs(figures, self._metrics, meaning, self.settings["threshold"], rows)

    def _output_and_label(self, columns: Columns, meaning: Meaning) -> dict[str, Any]:
        output = next(iter(self.framework.predict(columns).values())).reshape(len(columns[0]), -1)
        given = [columns[i].reshape(len(output), -1) for i in self._labels]
        names, widths = [facts.name for facts in self._labels.values()], [label.shape[1] for label in given]
        places = labels.places_for(self._output, meaning, names, widths)
        return {"output": output, "label": np.hstack([given[place] for place in places])}

    def metrics(self, figures: Figures) -> dict[str, float]:
        """Takes the figures of all workers."""
        ours = metrics.compute(figures, self._metrics, self.meaning(), type(self.framework))
        return metrics.reported(self.learner.conclude(figures) | ours)

    def findings(self, *, stepped: bool) -> Findings:
        evidence = Evidence()
        if self.training.rows:
            if not stepped:  # its part of the job was done already
                with contextlib.suppress(Exception):  # a step_fn cannot be tried without training
                    self.learner.validate([self.batch(self._sample)], Figures())
            evidence = self.learner.evidence()
        shapes = [checker.shape for checker in self._checkers if checker.source.role == "feature"]
        return Findings(
            self.training.rows,
            self.validation.rows,
            self._skipped,
            shapes,
            list(self._labels.values()),
            self._meaning,
            self._output,
            evidence,
            self._inputs,
            ignores_padding=any(source.padding.ignored for source in self._sources if source.padding),
            blurred=self.framework.blurred(),
        )
