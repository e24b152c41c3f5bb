"""The adapter for a dict of NumPy arrays, which are updated in place."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.keyed.keys import Keys, Values
from ..core.keyed.matrix import Matrix
from ..core.pieces import Piece
from ..core.tensors import Adapter, Flat, Tensor, whole


class NumpyAdapter(Adapter):
    """Float arrays are weights, and read-only ones are frozen. Integer and boolean arrays are buffers."""

    def __init__(self, model: Mapping[str, NDArray[Any]]) -> None:
        tensors, self._arrays, seen = [], [], set()
        for name, array in model.items():
            if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
                found = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
                raise TypeError(f'tensor "{name}" must be a NumPy array of real numbers, got {found}')
            if id(array) in seen:
                continue
            seen.add(id(array))
            if not array.flags.writeable:
                tensors.append(Tensor(str(name), array.shape, "frozen", _digest(array)))
                continue
            tensors.append(Tensor(str(name), array.shape, "weight" if array.dtype.kind == "f" else "buffer"))
            self._arrays.append(array)
        super().__init__(tensors)
        self._model = {str(name): array for name, array in model.items()}
        arrays = list(zip(self._exchanged, self._arrays, strict=True))
        self.integers = [tensor.name for tensor, array in arrays if array.dtype.kind in "iu" and array.itemsize >= 4]
        self.small_integers = [t.name for t, array in arrays if array.dtype.kind in "iub" and array.itemsize < 4]
        self._carries = [np.zeros(a.shape, np.float32) if a.dtype == np.float16 else None for a in self._arrays]

    def _parts(self, piece: Piece) -> tuple[NDArray[Any], Flat, Flat | None]:
        carry = self._carries[piece.place]
        return self._arrays[piece.place][piece.where], piece.view, None if carry is None else carry[piece.where]

    def store_pieces(self, pieces: Sequence[Piece]) -> None:
        for array, view, carry in map(self._parts, pieces):
            np.copyto(view, array, casting="unsafe")
            if carry is not None:
                view += carry

    def _load(self, piece: Piece) -> None:
        array, view, carry = self._parts(piece)
        values = view if array.dtype.kind == "f" else whole(view, array.dtype)
        np.copyto(array, values, "unsafe", where=array.dtype == view.dtype or array.astype(np.float32) != view)
        if carry is not None:
            np.subtract(view, array, out=carry)

    def _add(self, piece: Piece, share: float) -> None:
        array, view, carry = self._parts(piece)
        if share:
            np.subtract(view, array if carry is None else array + carry, out=view, casting="unsafe")
            view *= share
        if carry is None:
            array += view
        else:
            carry += view
            carry += array
            array[...] = carry
            carry -= array

    def _matrix(self, place: int) -> Matrix:
        return _ArrayRows(self._arrays[place])

    def read_buffer(self, name: str) -> NDArray[Any]:
        return self._model[name].copy()

    def write_buffer(self, name: str, values: NDArray[Any]) -> None:
        self._model[name][...] = values

    def _thawed(self, tensor: Tensor, *, thorough: bool) -> bool:
        array = self._model[tensor.name]
        return array.flags.writeable or (thorough and _digest(array) != tensor.digest)


class _ArrayRows(Matrix):
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def read(self, rows: Keys | slice) -> Values:
        return self._array[rows].astype(np.float32, copy=False)

    def write(self, rows: Keys, values: Values) -> None:
        self._array[rows] = values

    def scale(self, factor: float) -> None:
        self._array *= factor


def _digest(array: NDArray[Any]) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()
