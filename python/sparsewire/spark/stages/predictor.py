"""Runs a model on a task's rows, in batches whose rows do not pad each other."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...core.errors import DataError
from ...frameworks import decoding, ids
from ...frameworks.base import Framework
from ...frameworks.meaning import sums_to_one
from ...frameworks.settings import Settings
from ..data import intake
from . import returned

RANDOM_DECODING = (
    "decode_fn gives a row other values each time, so its prediction would be random too: give it an argument named "
    "training, which is False here, and augment only while that is True"
)
_CHECKED_ROWS = 16


class Predictor:
    def __init__(self, local: Framework, settings: Settings, names: Sequence[str]) -> None:
        """`names` are those of the feature columns."""
        self._local, self._settings, self._decode_fn = local, settings, settings.decode_fn
        self._skip = settings.on_bad_rows == "skip"
        sources = [dataclasses.replace(s, name=name) for s, name in zip(local.signature.sources, names, strict=True)]
        self._intake = intake.Intake(local.signature, sources, skip=self._skip, trained=True)
        self._first = True

    def __call__(self, given: Sequence[pa.Array]) -> Iterator[tuple[list[int], Mapping[str, Any]]]:
        """Yields the places of each batch's rows, and its outputs. A bad row that is skipped is in none."""
        features, places = self._intake(given)
        size = self._settings.batch_size
        for group in intake.alike(self._local.signature, features, self._decode_fn, skip=self._skip):
            for batch in np.split(group, range(size, len(group), size)):
                rows, found = self._decodable_part(features, batch)
                if len(rows):
                    yield places[rows].tolist(), found

    def _decodable_part(
        self, features: Sequence[pa.Array], rows: NDArray[Any]
    ) -> tuple[NDArray[Any], Mapping[str, Any]]:
        try:
            return rows, self._batch(features, rows)
        except Exception:
            if not self._skip or (decoder := self._local.decoder()) is None:
                raise
            good = intake.decodable(decoder, [array.take(rows) for array in features], len(rows))
            if good.all():
                raise
        return rows[good], self._batch(features, rows[good]) if good.any() else {}

    def _batch(self, features: Sequence[pa.Array], rows: NDArray[Any]) -> Mapping[str, Any]:
        if self._first:
            self._look_at(intake.batch_of(self._local.signature, features, rows[:_CHECKED_ROWS]))
            self._first = False
        batch = intake.batch_of(self._local.signature, features, rows)
        if self._settings.predict_fn is None:
            return self._local.predict(batch)
        return returned.by_name(self._local.run_predict_fn(batch), len(rows))

    def _look_at(self, batch: Sequence[Any]) -> None:
        """For what no trial has seen: another `decode_fn`, other columns, or a stage without a signature."""
        local = self._local
        if self._decode_fn is not None and decoding.is_random(self._decode_fn, batch):
            raise DataError(RANDOM_DECODING)
        if local.signature.settled:
            return
        with local.trying():
            if self._decode_fn is None and (trace := local.trace(batch)):
                for use in reversed(ids.trace(batch, trace.spy)):
                    if how := local.signature.sources[use.column].padding:
                        how = dataclasses.replace(how, value=use.lookup.padding or 0)
                        local.follow(local.signature.with_source(use.column, padding=how))
            if not ((meaning := local.signature.meaning).width or self._settings.predict_fn):
                output = next(iter(local.predict(batch).values())).reshape(len(batch[0]), -1)
                form = meaning.form or ("probabilities" if sums_to_one(output) else local.form(batch, training=False))
                local.follow(local.signature.changed(meaning=dataclasses.replace(meaning, form=form or "logits")))
