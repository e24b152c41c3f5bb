"""Runs a model over a DataFrame's rows, in batches, on the executors."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...core.errors import DataError
from ...frameworks import decoding, ids
from ...frameworks.base import Framework, Source
from ...frameworks.meaning import Meaning, sums_to_one
from ...frameworks.settings import Settings
from ...frameworks.signature import Signature
from ..cluster import shipping
from ..cluster.parcels import Parcel
from ..cluster.session import session_of
from ..data import arrow_columns, columns, intake
from ..fit.model_spec import ModelSpec
from . import predictions
from .checks import added_columns

RANDOM_DECODING = (
    "decode_fn gives a row other values each time, so its prediction would be random too: give it an argument named "
    "training, which is False here, and augment only while that is True"
)
_CHECKED_ROWS = 16


def free_columns(df: DataFrame, settings: Settings) -> list[tuple[str, str]]:
    """Is `added_columns`, and refuses a name that `df` has."""
    added, taken = added_columns(settings), {name.lower() for name in df.columns}
    for setting, name in added:
        if name.lower() in taken:
            raise DataError(f'column "{name}" exists already: drop it, or set {setting} to another name')
    return added


def transform(
    framework: type[Framework], weights: Parcel, df: DataFrame, settings: Settings, signature: Signature, *, text: bool
) -> DataFrame:
    """Adds the columns that the settings name."""
    added = free_columns(df, settings)
    found, inputs = zip(*columns.resolve_features(df, settings, text=text), strict=True)
    spec = ModelSpec.of(framework, settings, _for_columns(signature, found))
    spec = dataclasses.replace(spec, weights=weights.address)
    package = shipping.prepare(session_of(df.sparkSession), framework.PACKAGES)
    names = {pa.float32(): "float", pa.float64(): "double"}
    kinds = [
        f"array<{names[t.value_type]}>" if pa.types.is_list(t) else names[t]
        for t in _types(settings, signature.meaning)
    ]
    scratch = "_".join(["sparsewire", *(name for _, name in added)])
    scored, plan_part = arrow_columns.with_struct(
        df,
        scratch,
        ", ".join(f"c{i} {kind}" for i, kind in enumerate(kinds)),
        inputs,
        functools.partial(_predict, spec, [source.name for source in found]),
        functools.partial(package.task, "sparsewire_transform"),
        decoded=any(source.decoded for source in found),
    )
    weights.hold_for(plan_part)
    fields = [columns.quoted(scratch).getField(f"c{i}") for i in range(len(added))]
    made = [
        (F.when(field.isNotNull(), array_to_vector(field)) if setting in predictions.VECTORS else field).alias(name)
        for field, (setting, name) in zip(fields, added, strict=True)
    ]
    return scored.select("*", *made).drop(scratch)


def _types(settings: Settings, meaning: Meaning) -> list[pa.DataType]:
    doubles = pa.list_(pa.float64())
    types = {"output_col": pa.list_(pa.float32())}
    types["prediction_col"] = doubles if predictions.is_array(settings, meaning) else pa.float64()
    return [types.get(setting, doubles) for setting, _ in added_columns(settings)]


def _for_columns(signature: Signature, found: Sequence[Source]) -> Signature:
    """`features_col` may have been changed since the fit. Other names stand for the trained columns in their order."""
    trained = signature.of("feature")
    if len(trained) != len(found) or (signature.settled and trained[0].decoded != found[0].decoded):
        return signature.changed(sources=found, settled=False, adds_mask=False, decodes_alike=False)
    by_name = {source.name: source for source in trained}
    if by_name.keys() == {source.name for source in found}:
        trained = [
            _unpaired(by_name[source.name]) if source.name != old.name else old
            for source, old in zip(found, trained, strict=True)
        ]
    sources = [
        dataclasses.replace(
            old,
            name=old.name or new.name,
            decoded=new.decoded,
            vector=new.vector,
            padding=None if new.vector or new.decoded else old.padding,
        )
        for old, new in zip(trained, found, strict=True)
    ]
    return signature.changed(sources=sources)


def _unpaired(source: Source) -> Source:
    return dataclasses.replace(source, padding=source.padding and dataclasses.replace(source.padding, follows=None))


def _predict(spec: ModelSpec, names: Sequence[str], batches: Iterable[Sequence[pa.Array]]) -> Iterator[pa.StructArray]:
    predictor = _Predictor(*spec.open(), names)
    return map(predictor, batches)


class _Predictor:
    """Computes the added columns in a task. A bad row that is skipped gets nulls."""

    def __init__(self, local: Framework, settings: Settings, names: Sequence[str]) -> None:
        self._local, self._settings, self._decode_fn = local, settings, settings.decode_fn
        self._skip, self._types = settings.on_bad_rows == "skip", _types(settings, local.signature.meaning)
        sources = [dataclasses.replace(s, name=name) for s, name in zip(local.signature.sources, names, strict=True)]
        self._intake = intake.Intake(local.signature, sources, skip=self._skip, trained=True)
        self._first = True

    def __call__(self, given: Sequence[pa.Array]) -> pa.StructArray:
        results: list[list[Any]] = [[None] * len(given[0]) for _ in self._types]
        features, places = self._intake(given)
        size = self._settings.batch_size
        for group in intake.alike(self._local.signature, features, self._decode_fn, skip=self._skip):
            for batch in np.split(group, range(size, len(group), size)):
                rows, found = self._decodable_part(features, batch)
                for result, values in zip(results, found, strict=False):
                    for place, value in zip(places[rows].tolist(), values, strict=True):
                        result[place] = value
        arrays = [pa.array(result, kind) for result, kind in zip(results, self._types, strict=True)]
        return pa.StructArray.from_arrays(arrays, [f"c{i}" for i in range(len(arrays))])

    def _decodable_part(self, features: Sequence[pa.Array], rows: NDArray[Any]) -> tuple[NDArray[Any], list[Any]]:
        try:
            return rows, self._batch(features, rows)
        except Exception:
            if not self._skip or (decoder := self._local.decoder()) is None:
                raise
            good = intake.decodable(decoder, [array.take(rows) for array in features], len(rows))
            if good.all():
                raise
        return rows[good], self._batch(features, rows[good]) if good.any() else []

    def _batch(self, features: Sequence[pa.Array], rows: NDArray[Any]) -> list[Any]:
        if self._first:
            self._look_at(intake.batch_of(self._local.signature, features, rows[:_CHECKED_ROWS]))
            self._first = False
        outputs = self._local.predict(intake.batch_of(self._local.signature, features, rows))
        return list(predictions.compute(outputs, len(rows), self._settings, self._local.signature.meaning))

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
            if not (meaning := local.signature.meaning).width:
                output = next(iter(local.predict(batch).values())).reshape(len(batch[0]), -1)
                form = meaning.form or ("probabilities" if sums_to_one(output) else local.form(batch, training=False))
                local.follow(local.signature.changed(meaning=dataclasses.replace(meaning, form=form or "logits")))
