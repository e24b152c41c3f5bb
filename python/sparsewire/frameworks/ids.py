"""Finds which feature columns a model looks up in its embedding tables, and checks the ids in them.

Nobody declares that. The model runs once on made-up rows in which every value is another large number, and those
numbers show where they came from when they arrive at a table.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import DataError
from ..core.keyed.keys import NULL
from .signature import SIZELESS, Signature, Source, Table

_FLOAT32_EXACT = 1 << 24  # it holds every whole number up to this
_MOST_PLACES = 1 << 16  # a column with more values in a row is not traced


@dataclass(frozen=True)
class Lookup:
    """One call of a table."""

    ids: NDArray[Any]
    table: str  # the name of its tensor
    size: int
    padding: int | None  # the id that the table ignores
    pools: bool = False  # it returns one vector for all of a row's ids

    @property
    def floating(self) -> bool:
        return self.ids.dtype.kind not in "iu"


#: Runs a model on feature columns, letting any id pass. Returns the lookups, and whether the model ran to its end.
Spy = Callable[[Sequence[Any]], tuple[list[Lookup], bool]]


@dataclass(frozen=True)
class Trace:
    """What a model's framework can say of how it treats padding."""

    spy: Spy
    #: The model takes a mask by name, and so ignores whatever pads its ids.
    masked: bool = False
    #: The id that its configuration names for padding.
    padding: int | None = None
    #: The columns of which it uses nothing but a pooled lookup that skips padding.
    pooled: frozenset[int] = frozenset()


@dataclass(frozen=True, eq=False)
class Use:
    """Says that some of a column's values arrive at a table unchanged."""

    column: int
    places: NDArray[np.bool_]  # in a row. A padded column has one place, which stands for all.
    lookup: Lookup


def is_numbers(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "iuf" and column[0].size <= _MOST_PLACES


def filled(column: Any) -> Any:
    """Forgets where a padded column's padding is."""
    return column.data if np.ma.isMA(column) else column


def _with(features: Sequence[Any], values: Mapping[int, Any]) -> list[Any]:
    return [
        np.broadcast_to(values[i], f.shape).astype(float if f.dtype.kind == "f" else np.int64)
        if i in values
        else filled(f)
        for i, f in enumerate(features)
    ]


def trace(features: Sequence[Any], spy: Spy, lowest: int = _FLOAT32_EXACT // 2) -> list[Use]:
    rng, features = np.random.default_rng(0), [column[:2] for column in features]
    marks = {
        i: lowest + 1 + 2 * rng.integers(_FLOAT32_EXACT // 4, size=(1,) if np.ma.isMA(column) else column.shape[1:])
        for i, column in enumerate(features)
        if is_numbers(column)
    }
    lookups = spy(_with(features, marks))[0]
    uses = [Use(i, np.isin(mark, lookup.ids).ravel(), lookup) for lookup in lookups for i, mark in marks.items()]
    return [use for use in uses if use.places.any()]


def arrivals(features: Sequence[Any], spy: Spy, column: int, value: int) -> list[Lookup]:
    """Returns the lookups that depend on a column, however the model computes with it first.

    Each has the ids that it gets in place of `value`.
    """
    features = [f[:2] for f in features]
    wanted, *others = (spy(_with(features, {column: v}))[0] for v in (value, *{0, 1, 2, 37} - {value}))
    found = []
    for place, lookup in enumerate(wanted):
        theirs = [run[place].ids for run in others if place < len(run)]
        changed = [
            ids != lookup.ids if ids.shape == lookup.ids.shape else np.ones_like(lookup.ids, bool) for ids in theirs
        ]
        if (depends := np.any(changed, 0)).any():
            found.append(dataclasses.replace(lookup, ids=lookup.ids[depends]))
    return found


def with_tables(signature: Signature, features: Sequence[Any], spy: Spy) -> Signature:
    uses = trace(features, spy)
    large = any(use.lookup.size > _FLOAT32_EXACT for use in uses)
    exact = {use.column for use in (trace(features, spy, _FLOAT32_EXACT) if large else uses)}
    for i in range(len(features)):
        tables = [
            Table(u.lookup.table, u.lookup.size, None if u.places.all() else u.places.nonzero()[0].tolist(), i in exact)
            for u in uses
            if u.column == i
        ]
        signature = signature.with_source(i, tables=tables)
    return signature


class Checker:
    """Raises DataError for an id that its table cannot look up."""

    def __init__(self, sources: Sequence[Source], spy: Spy) -> None:
        self._spy = spy
        self._tables = [(i, source.name, table) for i, source in enumerate(sources) for table in source.tables]

    def __call__(self, features: Sequence[Any]) -> None:
        self._tables = [use for use in self._tables if self._check(features, *use)]

    def _check(self, features: Sequence[Any], column: int, name: str, table: Table) -> bool:
        """Returns False if the model turns out to deal with ids beyond the table itself, as by masking -1."""
        ids, size = features[column], table.size
        ids = ids if table.places is None else ids.reshape(len(ids), -1)[:, table.places]
        if table.size == SIZELESS:
            return self._check_raw(ids, name, table)
        low, high = ids.min(), ids.max()
        if size > high > _FLOAT32_EXACT and not table.exact:
            raise DataError(
                f'column "{name}": the id {high:.0f} reaches its table through float32, which rounds numbers above '
                f"{_FLOAT32_EXACT}: give it an input of its own, with an integer type"
            )
        if low >= 0 and high < size:
            return True
        if any(seen.size == size and ((seen.ids < 0) | (seen.ids >= size)).any() for seen in self._spy(features)[0]):
            raise DataError(
                f'column "{name}": a row has the id {low if low < 0 else high:.0f}, '
                f"but its table has {size} rows, for the ids 0 to {size - 1}"
            )
        return False

    def _check_raw(self, ids: NDArray[Any], name: str, table: Table) -> bool:
        """Returns False if no id can be rounded."""
        if table.exact and ids.dtype.kind != "f":
            return False
        kind = ids.dtype if table.exact else np.dtype(np.float32)
        if (large := ids[(np.abs(ids.astype(float)) >= 2 ** (np.finfo(kind).nmant + 1)) & (ids != NULL)]).size:
            raise DataError(
                f'column "{name}": the id {large[0]:.0f} reaches its table through {kind}, which rounds such numbers: '
                "give the column an input of its own, and the type long or string"
            )
        return True
