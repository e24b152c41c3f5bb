"""Calls the user's `decode_fn`, and finds out what it does to single rows."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import DataError

DecodeFn = Callable[..., Any]
#: A list of values for each feature column.
Features = Sequence[Sequence[Any]]


class ToTrainOn(list[Any]):
    """A batch's values of one column, marked as being for a training step."""

    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return ToTrainOn(found) if isinstance(place, slice) else found


#: The argument by which `decode_fn` takes the label column, and the key under which it returns the labels.
LABELS = "labels"


@functools.lru_cache(8)
def _arguments(decode_fn: DecodeFn) -> list[str]:
    try:
        return list(inspect.signature(decode_fn).parameters)
    except ValueError:  # a built-in function may have no signature
        return []


def _takes(decode_fn: DecodeFn, name: str, columns: int) -> bool:
    """Whether it has such an argument beside those for so many feature columns."""
    names = (_arguments if decode_fn.__hash__ is not None else _arguments.__wrapped__)(decode_fn)
    if name not in names:
        return False
    return names.index(name) >= columns or _is_keyword_only(decode_fn, name)


def _is_keyword_only(decode_fn: DecodeFn, name: str) -> bool:
    return inspect.signature(decode_fn).parameters[name].kind is inspect.Parameter.KEYWORD_ONLY


def makes_labels(decode_fn: DecodeFn | None, columns: int) -> bool:
    return decode_fn is not None and _takes(decode_fn, LABELS, columns)


def decode(decode_fn: DecodeFn, features: Features) -> Any:
    """Returns the model's inputs alone."""
    if not makes_labels(decode_fn, len(features)):
        return _call(decode_fn, features)
    decoded = _call(decode_fn, features, labels=None)
    return {k: v for k, v in decoded.items() if k != LABELS} if isinstance(decoded, Mapping) else decoded


def decode_labelled(decode_fn: DecodeFn, features: Features, labels: Sequence[Any]) -> tuple[dict[str, Any], Any]:
    """Returns the inputs and the labels, for a function that `makes_labels`."""
    decoded = _call(decode_fn, features, labels=list(labels))
    if not isinstance(decoded, Mapping) or decoded.get(LABELS) is None:
        found = f"the keys {list(decoded)}" if isinstance(decoded, Mapping) else f"a {type(decoded).__name__}"
        raise DataError(f'decode_fn takes labels, so it must return a dict with "labels" in it, got {found}')
    return {k: v for k, v in decoded.items() if k != LABELS}, decoded[LABELS]


def with_labels_last(decode_fn: DecodeFn) -> DecodeFn:
    """Returns one that takes the label column as one more feature."""
    return lambda *columns: decode_labelled(decode_fn, columns[:-1], columns[-1])


def _call(decode_fn: DecodeFn, features: Features, **told: Any) -> Any:
    if _takes(decode_fn, "training", 0):
        told["training"] = isinstance(features[0], ToTrainOn)
    return decode_fn(*map(list, features), **told)


def _parts(decoded: Any) -> Iterator[Any]:
    """Yields the arrays and tensors of what `decode_fn` returned."""
    if isinstance(decoded, (Mapping, tuple)) or (isinstance(decoded, list) and decoded and np.ndim(decoded[0])):
        for part in decoded.values() if isinstance(decoded, Mapping) else decoded:
            yield from _parts(part)
    else:
        yield decoded if hasattr(decoded, "shape") else np.asarray(decoded)


def _row(features: Features, row: int) -> Features:
    return [[column[row]] for column in features]


def shapes_alone(decode_fn: DecodeFn, features: Features, *, skip: bool) -> list[Any]:
    """Returns the shapes that each row is decoded to by itself. With `skip`, None stands for one that cannot be."""
    shapes: list[Any] = []
    for row in range(len(features[0])):
        try:
            shapes.append(tuple(tuple(part.shape) for part in _parts(decode(decode_fn, _row(features, row)))))
        except Exception as error:
            if not skip or isinstance(error, (MemoryError, ImportError)):  # which are no row's fault
                raise
            shapes.append(None)
    return shapes


def decodable(run: DecodeFn, features: Features) -> NDArray[np.bool_]:
    """Returns the rows that can be decoded together. Where shapes do not fit, the commonest are the good ones."""

    def fit(rows: NDArray[np.bool_]) -> bool:
        try:
            decoded = decode(run, [[column[row] for row in np.flatnonzero(rows).tolist()] for column in features])
            return not isinstance(decoded, list) or len({np.shape(row) for row in decoded}) == 1
        except Exception:
            return False

    if fit(good := np.ones(len(features[0]), bool)):
        return good
    shapes = shapes_alone(run, features, skip=True)
    if not (good := np.array([shape is not None for shape in shapes])).any() or fit(good):
        return good
    commonest = Counter(filter(None, shapes)).most_common(1)[0][0]
    return np.array([shape == commonest for shape in shapes])


def is_random(decode_fn: DecodeFn, features: Features) -> bool:
    """Whether some row is decoded to other values the second time, though it is not for training."""

    def values(row: int) -> list[Any]:
        parts = _parts(decode(decode_fn, _row(features, row)))
        return [np.asarray(p.detach().to_dense().cpu().double() if hasattr(p, "detach") else p) for p in parts]

    def alike(first: list[Any], second: list[Any]) -> bool:
        pairs = zip(first, second, strict=False)
        return len(first) == len(second) and all(np.array_equal(a, b, a.dtype.kind == "f") for a, b in pairs)

    return not all(alike(values(row), values(row)) for row in range(len(features[0])))
