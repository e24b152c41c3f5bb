"""Turns ids into the 64-bit keys of rows, and keys into the values that their rows start from."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError

Keys = NDArray[np.int64]
Values = NDArray[np.float32]

#: Stands for no id. A whole number is its own key, but for this one, which has `LOWEST`.
NULL = -(1 << 63)
LOWEST = -0x6A09E667F3BCC909
WIDEST = 1 << 12
_LONGEST_TEXT = 65_534  # bytes
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_REMEMBERED = 1 << 16

#: The names of the latest texts, by key, and of those before. A tensor of keys cannot carry them to its table.
_names: list[dict[int, bytes]] = [{}, {}]


@dataclass(frozen=True)
class Spec:
    """A table, as sparkjob.KeyedTable describes it."""

    width: int
    seed: int
    bound: float
    min_count: int
    forget_after: int


def of_texts(texts: Iterable[str | None], *, remember: bool) -> Keys:
    """A text's key is its BLAKE2b digest of 8 bytes, read as little-endian. To be trained it must be remembered."""
    encoded = [None if text is None else text.encode() for text in texts]
    null = NULL.to_bytes(8, "little", signed=True)
    digests = b"".join([null if e is None else hashlib.blake2b(e, digest_size=8).digest() for e in encoded])
    keys = np.frombuffer(bytearray(digests), np.int64)
    if remember:
        names = {key: b"\1" + e for key, e in zip(keys.tolist(), encoded, strict=True) if e is not None}
        if len(longest := max(names.values(), key=len, default=b"")) > _LONGEST_TEXT + 1:
            raise DataError(f"the id {longest[1:41]!r}... has {len(longest) - 1} bytes; the limit is {_LONGEST_TEXT}")
        _names[0].update(names)
    return keys


def of(ids: Any, *, remember: bool = False) -> Keys:
    """Takes an array of integers, or nested lists of integers, texts and None. Shorter lists are filled with NULL."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu":
        return ids.astype(np.int64, copy=False)
    if ids is None or isinstance(ids, str):
        return of_texts([ids], remember=remember).reshape(())
    if not isinstance(ids, Iterable) or isinstance(ids, bytes):
        return np.array(_of_number(ids))
    ids = list(ids)
    if all(given is None or isinstance(given, str) for given in ids):
        return of_texts(ids, remember=remember)
    parts = [of(given, remember=remember) for given in ids]
    deepest = max(part.ndim for part in parts)
    if any(part.ndim < deepest and (part != NULL).any() for part in parts):
        raise TypeError("ids must be nested equally deep in each row")
    shape = np.max([part.shape for part in parts if part.ndim == deepest], 0).astype(int)
    keys = np.full((len(parts), *shape), NULL)
    for i, part in enumerate(parts):
        if part.ndim == deepest:
            keys[i : i + 1].reshape(shape)[tuple(slice(n) for n in part.shape)] = part
    return keys


def _of_number(given: Any) -> int:
    if not hasattr(given, "__index__") or not NULL <= (number := operator.index(given)) < 1 << 64:
        raise TypeError(f"an id must be an integer of 64 bits, a string or None, got {given!r}")
    return LOWEST if number == NULL else number - (1 << 64) * (number >= 1 << 63)


def names_of(keys: Keys) -> dict[int, bytes]:
    """Returns those that came from a text lately, each with a byte and then that text."""
    latest, older = _names
    if not (latest or older):
        return {}
    return {key: name for key in keys.tolist() if (name := latest.get(key) or older.get(key))}


def age_names(*, between_steps: bool = True) -> None:
    """Elsewhere a step's names may still be needed, so it waits for far more than a step has."""
    if len(_names[0]) > _REMEMBERED * (1 if between_steps else 16):
        _names[:] = {}, _names[0]


def hashes(keys: NDArray[Any]) -> NDArray[np.uint64]:
    """Is Go's keyed.Hash."""
    x: NDArray[np.uint64] = keys.astype(np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    x ^= x >> np.uint64(31)
    return x


def starts(spec: Spec, keys: Keys) -> Values:
    """Is Go's keyed.Start, bit for bit."""
    steps = _GOLDEN * np.arange(1, spec.width + 1, dtype=np.uint64) + hashes(np.array([spec.seed]))
    levels = (hashes(hashes(keys)[:, None] + steps) >> np.uint64(40)).astype(np.float32) - np.float32(1 << 23)
    return levels * (np.float32(spec.bound) / np.float32(1 << 23))


def distinct(keys: Keys) -> Keys:
    """Is `np.unique` without NULL, and several times faster."""
    keys = np.sort(keys, None)
    return keys.compress(np.diff(keys, prepend=NULL) != 0)
