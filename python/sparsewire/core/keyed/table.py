"""A table's rows, wherever they are: in this process and a file, or on a job's shards."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..errors import SparsewireError
from .cache import Cache, Reply, Slots
from .keys import Keys, Spec, Values
from .table_file import TableFile, record_type


class Source(Protocol):
    """Has the rows that a table's cache lacks."""

    #: That of the step in progress, from 1. A row that was fetched for earlier steps may be out of date.
    step_number: int
    #: Keys that are looked up count towards `min_count`.
    counting: bool
    #: That of the table's `Cache`.
    gain: int

    def refresh(self, table: KeyedTable, slots: Slots) -> None:
        """Makes some of the cache's rows fresh."""

    def read(self, table: KeyedTable, keys: Keys) -> Reply:
        """Returns rows exactly, and past the cache."""


class Stored:
    """The source of a table that is in no job."""

    step_number, counting, gain = 1, True, 1

    def __init__(self, file: TableFile | None) -> None:
        self.file = file

    def refresh(self, table: KeyedTable, slots: Slots) -> None:
        cache = table.cache
        cache.absorb(slots, cache.versions[slots], self.read(table, cache.keys[slots]), self.step_number)

    def read(self, table: KeyedTable, keys: Keys) -> Reply:
        found, rows = np.zeros(len(keys), bool), np.zeros(0, record_type(table.spec.width))
        if self.file and self.file.rows:
            found, rows = self.file.find(keys)
        return Reply(
            found.astype(np.uint8), np.zeros(len(keys) - len(rows), np.uint32), rows["squares"], rows["values"]
        )


class Elsewhere:
    """The source of a table whose worker has left its job."""

    step_number, counting, gain = 1, False, 1

    def refresh(self, table: KeyedTable, slots: Slots) -> None:
        raise elsewhere()

    def read(self, table: KeyedTable, keys: Keys) -> Reply:
        raise elsewhere()


def elsewhere() -> SparsewireError:
    return SparsewireError(
        "a worker's tables of raw ids are on the job's shards: use the model that a fit returns, or call job.pull"
    )


class KeyedTable:
    """Keys are given in ascending order, each once, and without NULL."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.use(Stored(None))

    def use(self, source: Source) -> None:
        """Drops all rows but the source's."""
        self.source, self.cache = source, Cache(self.spec, source.gain)

    def __getstate__(self) -> tuple[Spec, TableFile]:
        return self.spec, self.file()

    def __setstate__(self, state: tuple[Spec, TableFile]) -> None:
        self.spec = state[0]
        self.use(Stored(state[1]))

    def read(self, keys: Keys) -> tuple[NDArray[np.bool_], Values]:
        """Returns which keys have a row, and for each key its values or else zeros."""
        cache, found, values = self.cache, np.zeros(len(keys), bool), np.zeros((len(keys), self.spec.width), np.float32)
        slots = cache.find(keys)
        held = (slots >= 0).nonzero()[0]
        held = held[cache.moved[slots[held]] | (cache.fresh[slots[held]] >= self.source.step_number)]
        found[held] = cache.made[slots[held]]
        values[found] = cache.values[slots[found]]
        if len(held) < len(keys):
            others = np.delete(np.arange(len(keys)), held)
            reply = self.source.read(self, keys[others])
            found[others[reply.versions > 0]], values[others[reply.versions > 0]] = True, reply.values
        return found, values

    def _hold(self, keys: Keys) -> Slots:
        slots = self.cache.hold(keys)
        if len(stale := slots[self.cache.fresh[slots] < self.source.step_number]):
            self.source.refresh(self, stale)
        return slots

    def read_to_train(self, keys: Keys, uses: NDArray[Any]) -> tuple[NDArray[np.bool_], Values]:
        """Is `read`, but has the rows that a step would make. `uses` says how often a batch has each key."""
        slots = self._hold(keys)
        return self.cache.admit(slots, uses if self.source.counting else None), self.cache.values[slots]

    def step(self, keys: Keys, uses: NDArray[Any], gradients: Values, rate: float, decay: float) -> None:
        self.cache.step(self._hold(keys), gradients, uses if self.source.counting else None, rate, decay)

    def file(self) -> TableFile:
        """Returns all rows. If some have been trained in this process, all pass through its memory."""
        if not isinstance(source := self.source, Stored):
            raise elsewhere()
        cache = self.cache
        if len(slots := cache.moved.nonzero()[0]) or not source.file:
            records = np.zeros(len(slots), record_type(self.spec.width))
            for field in "squares", "values":
                records[field] = getattr(cache, field)[slots]
            records["key"], records["pushes"], names = cache.keys[slots], 1, dict(cache.names)
            if source.file and source.file.rows:
                old, old_names = source.file.read()
                names |= {key: name for key, name in zip(old["key"].tolist(), old_names, strict=True) if name}
                records = np.concatenate([records, old[~np.isin(old["key"], records["key"])]])
            source.file = TableFile.of(records, [names.get(key, b"") for key in records["key"].tolist()])
            cache.take_push()
        return source.file

    def load(self, file: TableFile, name: str) -> None:
        if not isinstance(self.source, (Stored, Elsewhere)):
            raise SparsewireError(f'table "{name}" cannot be loaded while its worker is in a job')
        if file.rows and file.width != self.spec.width:
            raise ValueError(f'table "{name}" has rows of width {file.width}, but {self.spec.width} in the model')
        self.use(Stored(file))
