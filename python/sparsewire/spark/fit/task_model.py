"""A model in a task, with the rows of its partition."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...frameworks.base import Columns
from ...frameworks.figures import Figures
from ..data import intake, labels
from ..data.batches import RowStream
from ..data.cache import RowCache
from . import metrics
from .model_spec import ModelSpec

_DECODED_ROWS = 32  # at a time, to find the bad ones


@dataclass(frozen=True)
class Counts:
    """Of one task's rows."""

    training: int
    validation: int
    skipped: int


class TaskModel:
    """Call `read` and then `prepare`, and close it."""

    def __init__(self, spec: ModelSpec, *, to_train: bool) -> None:
        # The model comes first, so that a missing package is named before a partition is read.
        self.framework, self.settings = spec.open(to_train=to_train)
        self._spec, self._signature = spec, spec.signature
        self._metrics = metrics.prepared(self.settings, spec.framework)
        self._skipped = 0
        self._sample: Columns = []
        self.training, self.validation = RowCache(), RowCache()

    def close(self) -> None:
        self.training.close()
        self.validation.close()

    def read(self, batches: Iterable[pa.RecordBatch]) -> None:
        skip, decode_fn = self.settings.on_bad_rows == "skip", self.framework.decoder()
        take_in = intake.Intake(self._signature, self._spec.sources, skip=skip)
        for given in batches:
            arrays = take_in(given.columns)[0]
            if skip and decode_fn is not None:
                decoded = intake.to_decode(self._signature, decode_fn, arrays)
                arrays = intake.keep(arrays, intake.decodable(*decoded, _DECODED_ROWS))
            batch = pa.RecordBatch.from_arrays(arrays, given.schema.names)
            self._skipped += given.num_rows - batch.num_rows
            if batch.num_rows and not self._sample:
                self._sample = intake.batch_of(self._signature, arrays[: len(self._signature.sources)], [0, 0])
            if self._spec.mark:
                held_out, batch = batch.columns[-1], batch.select(range(batch.num_columns - 1))
                self.validation.append(batch.filter(held_out))
                batch = batch.filter(pc.invert(held_out))
            self.training.append(batch)
        self.training.seal()
        self.validation.seal()

    def prepare(self) -> None:
        self.learner = self.framework.learner(self.batch(self._sample))

    def stream(self, rows: RowCache, seed: Sequence[int], start: int = 0) -> RowStream:
        return RowStream(rows, self._signature.sources, seed, start, training=rows is self.training)

    def batch(self, columns: Columns) -> Columns:
        """Makes the rows of a stream ready for the learner."""
        return intake.with_marks(self._signature, columns)

    def validation_batches(self, figures: Figures) -> Iterator[Columns]:
        """Yields the validation rows for the learner, and adds what the metrics need of the model as it is then."""
        stream, left = self.stream(self.validation, [0]), self.validation.rows
        while left:
            yield (columns := self.batch(stream.take(self.settings.batch_size)))
            left -= len(columns[0])
            if self._metrics and len((rows := self._to_compare(columns))["label"]):
                metrics.add_outputs(figures, self._metrics, self._signature.meaning, self.settings.threshold, rows)

    def _to_compare(self, columns: Columns) -> dict[str, Any]:
        """Leaves out the rows whose label the loss ignores."""
        signature, size = self._signature, len(columns[0])
        given = {
            s.name: c.reshape(size, -1) for s, c in zip(signature.sources, columns, strict=True) if s.role == "label"
        }
        values = list(given.values())
        places = labels.places_for(signature.output, signature.meaning, list(given), [v.shape[1] for v in values])
        rows = {
            "output": next(iter(self.framework.predict(columns).values())).reshape(size, -1),
            "label": np.hstack([values[place] for place in places]),
        }
        rows |= {"weight": columns[-1]} if signature.of("weight") else {}
        counted = (rows["label"] != signature.ignored_label).any(1) | (signature.meaning.task == "regression")
        return {name: found[counted] for name, found in rows.items()}

    def metrics(self, figures: Figures) -> dict[str, float]:
        """Takes the figures of all workers."""
        ours = metrics.compute(figures, self._metrics, self._signature.meaning)
        return metrics.reported(self.learner.conclude(figures) | ours)

    def counts(self) -> Counts:
        return Counts(self.training.rows, self.validation.rows, self._skipped)
