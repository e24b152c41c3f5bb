"""The matrix of a Keras `Embedding`, under any backend."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from ...core.keyed.keys import Keys, Values
from ...core.keyed.matrix import Matrix
from . import constraints


class VariableRows(Matrix):
    def __init__(self, variable: Any) -> None:
        self._variable = variable

    def read(self, rows: Keys | slice) -> Values:
        found = self._variable[rows] if isinstance(rows, slice) else keras.ops.take(self._variable, rows, axis=0)
        return np.asarray(keras.ops.convert_to_numpy(found), np.float32)

    def write(self, rows: Keys, values: Values) -> None:
        self._variable.assign(keras.ops.scatter_update(self._variable, rows[:, None], values))
        constraints.enforce(self._variable)

    def scale(self, factor: float) -> None:
        self._variable.assign(self._variable * factor)
