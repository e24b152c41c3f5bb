"""The part of a model that cannot be averaged. It travels whole, in a note that each worker leaves with the job."""

from __future__ import annotations

import base64
import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import SparsewireError
from .tensors import LARGEST, OPAQUE, Adapter, Attributes, adapt

_EXACT = 2**24  # float32 holds every whole number up to this


class ExtraState:
    """A model's buffers that start infinite, its modules' extra state and attributes, and its large integers' digits.

    A value that starts at minus infinity is a running maximum, and one that starts at infinity a running minimum, so
    the job's is the most extreme of its workers'. An integer is their exact mean. For all else the latest note counts.
    What never changes, such as an attention mask, is never sent by a worker. `sparsewire export` merges notes alike.
    """

    def __init__(self, adapter: Adapter, *, follow: bool = False) -> None:
        """A worker must `follow` the attributes, which takes a copy of them."""
        self._adapter, self._attributes = adapter, adapter.follow_attributes() if follow else Attributes()
        self._first = self._read()
        self._sent: tuple[dict[str, str], dict[str, str]] = self._first, {}

    def _read(self) -> dict[str, str]:
        buffers = {name: self._adapter.read_buffer(name) for name in self._adapter.unbounded} | self._large_integers()
        return {name: _text(values) for name, values in buffers.items()} | self._adapter.extra_state()

    def _large_integers(self) -> dict[str, NDArray[Any]]:
        integers = {name: self._adapter.read_buffer(name) for name in self._adapter.integers}
        return {name: v for name, v in integers.items() if v.size and max(-int(v.min()), int(v.max())) >= _EXACT}

    def first_note(self) -> bytes | None:
        """Returns the owner's note: the digits that the job's initial values lack, and what an export must know."""
        adapter = self._adapter
        note = {
            "initial": {name: _text(values) for name, values in self._large_integers().items()},
            "whole": {n: adapter.read_buffer(n).dtype.kind for n in (*adapter.integers, *adapter.small_integers)},
            "outside": adapter.attribute_shapes(),
            "extra": list(adapter.extra_state()),
        }
        return json.dumps(note).encode() if any(note.values()) else None

    def news(self) -> bytes | None:
        """Returns a note of all that training has changed, or None if the last note still holds."""
        now, attributes = self._read(), self._attributes.changes()
        if (now, attributes) == self._sent:
            return None
        self._sent = now, attributes
        changed = {name: text for name, text in now.items() if text != self._first.get(name)}
        for name, text in changed.items():
            if text.startswith(OPAQUE):
                raise SparsewireError(
                    f'"{name}" has changed in training, but cannot be sent: have get_extra_state return only '
                    "tensors, arrays, numbers, strings and bytes, in lists, tuples, sets and dicts"
                )
        starts = {name: _text(values) for name, values in self._adapter.unbounded.items() if name in changed}
        starts |= self._attributes.infinite_starts()
        return json.dumps({"trained": changed, "attributes": attributes, "starts": starts}).encode()

    def merge(self, given: Sequence[bytes]) -> None:
        """Completes a model that has just been given the centre's values. The notes come oldest first."""
        rounded, notes = self._large_integers(), [json.loads(note) for note in given]
        if changes := [note["attributes"] for note in notes if note.get("attributes")]:
            self._adapter.set_attributes(changes, {k: v for note in notes for k, v in note.get("starts", {}).items()})
        for name in [*rounded, *(name for name in self._first if name not in self._adapter.integers)]:
            trained, initial = (
                [n[key][name] for n in notes if name in n.get(key, ())] for key in ("trained", "initial")
            )
            if name in rounded and (texts := trained or initial):
                self._adapter.write_buffer(name, _refined(rounded[name], _values(texts, rounded[name])))
            elif trained and (start := self._adapter.unbounded.get(name)) is not None:
                self._adapter.write_buffer(name, _extremes(start, _values(trained, start)))
            elif trained:
                self._adapter.set_extra_state(name, trained[-1])
        now = self._read()
        self._sent = now, self._attributes.changes()
        self._first |= {name: now[name] for name in rounded if name in now}


@contextlib.contextmanager
def undisturbed(model: Any) -> Iterator[None]:
    """Puts back the extra state that the block changes. An observer notes its inputs even in evaluation mode."""
    adapter = adapt(model)
    buffers, states = {name: adapter.read_buffer(name) for name in adapter.unbounded}, adapter.extra_state()
    attributes = adapter.follow_attributes()
    yield
    attributes.undo()
    for name, values in buffers.items():
        adapter.write_buffer(name, values)
    for name, text in adapter.extra_state().items():
        if text != states[name] and not states[name].startswith(OPAQUE):
            adapter.set_extra_state(name, states[name])


def _text(values: NDArray[Any]) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _values(texts: Sequence[str], like: NDArray[Any]) -> NDArray[Any]:
    return np.stack([np.frombuffer(base64.b64decode(text), like.dtype).reshape(like.shape) for text in texts])


def _refined(rounded: NDArray[Any], values: NDArray[Any]) -> Any:
    """Takes the mean of the notes, but only where the centre agrees with it, since that may be of another time."""
    whole, rest = np.divmod(values, count := len(values))  # their sum could overflow
    mean = (whole.sum(0) + (2 * rest.sum(0) + count) // (2 * count)).astype(rounded.dtype)
    return np.where(np.isclose(mean, rounded, rtol=2**-22, atol=0), mean, rounded)


def _extremes(start: NDArray[Any], values: NDArray[Any]) -> Any:
    return np.select([start < -LARGEST, start > LARGEST], [values.max(0), values.min(0)], values[-1])
