"""Runs a model over a DataFrame's rows, in batches, on the executors."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ...core.errors import DataError, WorkerError
from ...frameworks.settings import Settings
from ...frameworks.signature import SIZELESS, Returned, Signature, Source
from ..cluster import resources
from ..cluster.parcels import Parcel
from ..cluster.tasks import Tasks
from ..data import arrow_columns, columns, raw_ids
from ..fit import task
from ..fit.model_spec import ModelSpec
from . import predictions, returned
from .checks import added_columns
from .predictor import Predictor

_TRIED_ROWS = 64


@dataclasses.dataclass(frozen=True)
class Added:
    """A column that `transform` adds."""

    setting: str  # that names it
    name: str
    kind: Returned

    @property
    def is_vector(self) -> bool:
        return self.setting in predictions.VECTORS


def to_add(settings: Settings, signature: Signature) -> list[Added]:
    if settings.predict_fn is not None:
        names = returned.names(signature.returned, settings) if signature.returned else []
        pairs = zip(names, signature.returned, strict=True)
        return [Added("predict_fn's key" if kind.name else "output_col", name, kind) for name, kind in pairs]
    kinds = {
        "output_col": ("float", 1),
        "prediction_col": ("double", predictions.is_array(settings, signature.meaning)),
    }
    return [Added(s, name, Returned(name, *kinds.get(s, ("double", 1)))) for s, name in added_columns(settings)]


def check_free(df: DataFrame, added: Sequence[Added]) -> None:
    taken = {name.lower() for name in df.columns}
    for column in added:
        if column.name.lower() in taken:
            raise DataError(f'column "{column.name}" exists already: drop it, or set {column.setting} to another name')
        taken.add(column.name.lower())


class Inference:
    """Runs a model over the feature columns of one DataFrame."""

    def __init__(self, tasks: Tasks, spec: ModelSpec, df: DataFrame, features: Sequence[tuple[Source, Column]]) -> None:
        found, self._inputs = zip(*features, strict=True)
        self._tasks, self._df, self._names = tasks, df, [source.name for source in found]
        self._spec = dataclasses.replace(spec, signature=_for_columns(spec.signature, found))

    def try_predict_fn(self, seconds: float) -> list[Returned]:
        """Finds its columns, by running it on the first rows in a task."""
        if self._df.isStreaming:
            raise DataError("a stream has no rows to try predict_fn on: transform a few of its rows as a batch first")
        rows = self._df.select([column.alias(f"c{i}") for i, column in enumerate(self._inputs)]).limit(_TRIED_ROWS)
        tried = functools.partial(_try, self._spec, self._names)
        found = [
            pickle.loads(answer) for answer in self._tasks.run("sparsewire_trial", seconds, rows.coalesce(1), tried)
        ]
        if not found:
            raise DataError("the DataFrame has no good rows to try predict_fn on, so its columns are unknown")
        if isinstance(found[0], Exception):
            raise found[0]
        self._spec = dataclasses.replace(self._spec, signature=self._spec.signature.changed(returned=found[0]))
        return list(found[0])

    def transform(self, added: Sequence[Added], weights: Sequence[Parcel]) -> DataFrame:
        """The result holds the parcels."""
        check_free(self._df, added)
        scratch = "_".join(["sparsewire", *(column.name for column in added)])
        scored, plan_part = arrow_columns.with_struct(
            self._df,
            scratch,
            ", ".join(f"c{i} {returned.sql_type(column.kind)}" for i, column in enumerate(added)),
            self._inputs,
            functools.partial(_predict, self._spec, self._names),
            functools.partial(self._tasks.package.task, "sparsewire_transform"),
            decoded=any(source.decoded for source in self._spec.signature.of("feature")),
            exact=any(source.raw and not source.text for source in self._spec.signature.of("feature")),
        )
        for parcel in weights:
            parcel.hold_for(plan_part)
        fields = [columns.quoted(scratch).getField(f"c{i}") for i in range(len(added))]
        made = [
            (F.when(field.isNotNull(), array_to_vector(field)) if column.is_vector else field).alias(column.name)
            for field, column in zip(fields, added, strict=True)
        ]
        return scored.select("*", *made).drop(scratch)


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
    for old, new in zip(trained, found, strict=True):
        if old.tables and old.tables[0].size == SIZELESS and old.text != new.text:
            raise raw_ids.other_kind(new)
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
    local, settings = spec.open()
    predictor, kinds = Predictor(local, settings, names), [column.kind for column in to_add(settings, spec.signature)]
    for given in batches:
        results: list[list[Any]] = [[None] * len(given[0]) for _ in kinds]
        for places, found in predictor(given):
            for result, values in zip(results, _in_order(found, len(places), settings, local.signature), strict=True):
                for place, value in zip(places, values, strict=True):
                    result[place] = value
        arrays = list(map(returned.to_arrow, kinds, results))
        yield pa.StructArray.from_arrays(arrays, [f"c{i}" for i in range(len(arrays))])


def _in_order(found: Mapping[str, Any], rows: int, settings: Settings, signature: Signature) -> Iterable[Any]:
    if settings.predict_fn is not None:
        return returned.in_order(found, signature.returned)
    return predictions.compute(found, rows, settings, signature.meaning)


def _try(spec: ModelSpec, names: Sequence[str], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yields the columns of `predict_fn`, or the error. It goes on to further rows only while a type is unknown."""
    given, seen, result = list(batches), dict[str, list[Any]](), None
    try:
        predictor = Predictor(*spec.open(), names)
        for _, found in itertools.chain.from_iterable(predictor(batch.columns) for batch in given):
            seen = {name: [*seen.get(name, ()), *values] for name, values in found.items()}
            with contextlib.suppress(DataError):
                returned.describe(seen)
                break
        result = returned.describe(seen)
    except Exception as error:
        if resources.breaks_device(error):
            raise
        failure = (
            error if isinstance(error, DataError) else WorkerError(task.describe(error, "a trial of predict_fn", ()))
        )
        yield pa.RecordBatch.from_pydict({"result": [pickle.dumps(failure)]})
    if result:
        yield pa.RecordBatch.from_pydict({"result": [pickle.dumps(result)]})
