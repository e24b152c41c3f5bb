"""Gives the executors the driver's model, and sends them only what `model_fn` does not build there."""

from __future__ import annotations

import functools
import pickle
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import SparkFiles

from ...frameworks.base import Digest
from ..cluster import functions, parcels, resources, shipping
from ..cluster.tasks import Tasks
from .model_spec import ModelSpec

#: Fewer bytes are sent even if executors can build them, so that a small model does not depend on its source.
_WORTH_OMITTING = 1 << 16


class Delivery:
    """Is for one `model_fn` in one session. Making it has each executor run that function once.

    If one cannot, as when the hub or a file is out of its reach, all get the model's outline and its weights instead.
    """

    def __init__(self, tasks: Tasks, spec: ModelSpec, model: Any, seconds: float) -> None:
        self._session, self._framework, self._key = tasks.session, spec.framework, _key(spec)
        self._outline: bytes | None = None
        self._whole: list[parcels.Parcel] = []
        self._latest: list[parcels.Parcel] = []
        self._tables: dict[str, parcels.Parcel] = {}
        #: The bytes that each executor has been sent.
        self.shipped = 0
        own = self._framework.digests(model)
        answers = tasks.run("sparsewire_build", seconds, shipping.on_each_slot(tasks.session), _asker(spec))
        found = [pickle.loads(answer) for answer in answers]
        always = shipping.ships_always(tasks.session)
        if (always or None in found) and (outline := _outline_of(spec, model)):
            self._outline, self._whole, self._built = outline, [self._send(model, ())], own
            self.shipped += len(outline)
        else:  # a task that cannot build the model will say why
            first, *others = [digests or {} for digests in found if not always] or [{}]
            self._built = {n: digest for n, digest in first.items() if all(o.get(n) == digest for o in others)}
        #: Whether the executors have all of the model's tensors as they were at first.
        self.complete = own == self._built

    def __reduce__(self) -> Any:
        return type(None), ()  # a pickled model's copy makes its own

    def serves(self, tasks: Tasks, spec: ModelSpec) -> bool:
        return tasks.session is self._session and _key(spec) == self._key

    @property
    def in_use(self) -> list[parcels.Parcel]:
        """Those that the latest spec needs. Holding them spares a later one with the same weights from sending any."""
        return [*self._whole, *self._latest, *self._tables.values()]

    def as_built(self, spec: ModelSpec) -> ModelSpec:
        """Returns a spec that opens in any task, with the weights that it has without being sent more."""
        settings = spec.settings | ({"model_fn": self._outline} if self._outline else {})
        return replace(spec, settings=settings, weights=[parcel.address for parcel in self._whole], built={})

    def with_weights(self, spec: ModelSpec, model: Any) -> ModelSpec:
        """Returns one that has the weights that `model` has now."""
        same = {name: d for name, d in self._framework.digests(model).items() if self._built.get(name) == d}
        if sum(digest.size for digest in same.values()) < _WORTH_OMITTING:
            same = {}
        self._latest = [self._send(model, same)]
        built = {} if self._whole else {name: digest.text for name, digest in same.items()}
        return replace(self.as_built(spec), weights=[p.address for p in (*self._whole, *self._latest)], built=built)

    def with_tables(self, spec: ModelSpec, model: Any) -> ModelSpec:
        """Is `with_weights` for tasks that do not train, and so must have the rows of the tables of raw ids."""
        tables = {name: parcels.send_table(self._session, t.file()) for name, t in self._framework.keyed(model).items()}
        self.shipped += sum(parcel.size for parcel in tables.values() if parcel not in self.in_use)
        self._tables = tables
        return replace(self.with_weights(spec, model), tables={name: p.address for name, p in tables.items()})

    def _send(self, model: Any, without: Collection[str]) -> parcels.Parcel:
        parcel = parcels.send(self._session, lambda path: self._framework.write_weights(model, path, without))
        self.shipped += 0 if parcel in self.in_use else parcel.size
        return parcel


def _key(spec: ModelSpec) -> tuple[bytes, int]:
    return spec.settings["model_fn"], spec.signature.seed


def _outline_of(spec: ModelSpec, model: Any) -> bytes | None:
    try:
        return functions.pack_outline(spec.framework, model)
    except Exception:  # any part of a model may refuse to be pickled
        return None


def _asker(spec: ModelSpec) -> functools.partial[Iterator[pa.RecordBatch]]:
    return functools.partial(_build, spec, f"sparsewire-{uuid.uuid4().hex}.asked")


def _build(spec: ModelSpec, mark: str, batches: Iterable[Any]) -> Iterator[pa.RecordBatch]:
    """Yields the digests of what `model_fn` builds, or None if it fails. One task of each executor does."""
    list(batches)
    folder = Path(SparkFiles.getRootDirectory())
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (folder / mark).touch(exist_ok=False)
    except FileExistsError:
        return
    digests: Mapping[str, Digest] | None
    try:
        digests = spec.framework.digests(spec.open()[0].model)
    except Exception as error:
        if resources.breaks_device(error):
            raise
        digests = None
    yield pa.RecordBatch.from_pydict({"result": [pickle.dumps(digests)]})
