"""What validation measures, in a form that joins exactly over batches and over workers."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
#: How two parts' arrays become one. "rows" are joined end to end, so they cost bytes for every row.
Join = Literal["sum", "max", "min", "rows"]

_JOINS: dict[str, Callable[[list[Array]], Any]] = {
    "sum": lambda parts: np.sum(parts, 0, np.float64),
    "max": lambda parts: np.max(parts, 0),
    "min": lambda parts: np.min(parts, 0),
    "rows": np.concatenate,
}


class Figures:
    """Named numbers, such as "loss", and the state that others are computed from once all rows are in."""

    def __init__(self) -> None:
        self._parts: dict[tuple[str, str, str], list[Array]] = {}  # by join, kind and name

    def _add(self, join: str, kind: str, name: str, values: Any) -> None:
        (parts := self._parts.setdefault((join, kind, name), [])).append(np.asarray(values))
        if join != "rows":
            parts[:] = [_JOINS[join](parts)]

    def add_mean(self, name: str, mean: float, count: float, term: int = 0) -> None:
        """Adds a mean over `count` things. A figure with several terms is the sum of their means."""
        self._add("sum", f"mean{term}", name, [mean * count, count] if count else [0, 0])

    def add(self, name: str, value: float, join: Literal["sum", "max", "min"]) -> None:
        self._add(join, "number", name, value)

    def add_state(self, name: str, values: Any, join: Join = "sum") -> None:
        self._add(join, "state", name, values)

    def _joined(self, kind: str) -> Iterable[tuple[str, Array]]:
        return ((name, _JOINS[join](parts)) for (join, of, name), parts in self._parts.items() if of.startswith(kind))

    def state(self) -> dict[str, Array]:
        return dict(self._joined("state"))

    def numbers(self) -> dict[str, float]:
        """Leaves out a mean over nothing."""
        found = {name: float(value) for name, value in self._joined("number")}
        for name, (total, count) in self._joined("mean"):
            if count:
                found[name] = found.get(name, 0.0) + float(total / count)
        return found

    def count(self, name: str) -> float | None:
        """What a figure's first term is a mean over, or None if it is no mean."""
        return next((float(sums[1]) for other, sums in self._joined("mean") if other == name), None)

    def to_bytes(self) -> bytes:
        arrays = {" ".join(key): _JOINS[key[0]](parts) for key, parts in self._parts.items()}
        np.savez_compressed(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @classmethod
    def merged(cls, notes: Iterable[bytes]) -> Figures:
        figures = cls()
        for note in notes:
            with np.load(io.BytesIO(note), allow_pickle=False) as arrays:
                for key, values in arrays.items():
                    join, kind, name = key.split(" ", 2)
                    figures._add(join, kind, name, values)
        return figures
