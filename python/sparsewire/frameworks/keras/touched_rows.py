"""Follows the ids that a Keras `Embedding` looks up."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from ...core.tables import Rows, TouchedRows, Values

_MOST_IDS = 1 << 20  # between two exchanges


class LookedUpRows(TouchedRows):
    """Steps run as compiled graphs, so the layer writes its ids to a variable of ours.

    A graph that was traced before does not, and a model may use the table without the layer. So the whole table is
    compared once, after the first steps.
    """

    def __init__(self, layer: Any, view: Values, start: int) -> None:
        self._layer, self._table, self._compared = layer, layer.embeddings.value, False
        with tf.device(self._table.device):
            self._ids = ids = tf.Variable(tf.zeros(_MOST_IDS, tf.int64), trainable=False)
            self._count = count = tf.Variable(0, trainable=False, dtype=tf.int64)
        look_up = layer.call

        def call(inputs: Any) -> Any:
            used = tf.reshape(tf.cast(getattr(inputs, "values", inputs), tf.int64), [-1])
            places = (count + tf.range(tf.size(used, tf.int64))) % _MOST_IDS
            ids.scatter_nd_update(places[:, None], used)
            count.assign_add(tf.size(used, tf.int64))
            return look_up(inputs)

        layer.call = call
        super().__init__(view, start)

    @staticmethod
    def can_follow(layer: Any) -> bool:
        """The replicas of a distribution strategy could not write to one variable."""
        return not isinstance(layer.embeddings.value, tf.distribute.DistributedValues)

    def _used(self) -> Rows:
        count = int(self._count)
        self._count.assign(0)
        self.known &= count <= _MOST_IDS
        used: Rows = self._ids[:count].numpy() % len(self._view)  # Keras counts a negative id from the end
        if not self._compared:
            moved = np.flatnonzero((self._table.numpy() != self._view).any(1))
            self.known &= bool(np.isin(moved, np.concatenate([*self._touched, used])).all())
            self._compared = len(moved) > 0
        return used

    def _read(self, rows: Rows) -> Values:
        values: Values = self._table.sparse_read(rows).numpy()
        return values

    def _add(self, rows: Rows, values: Values) -> None:
        self._table.scatter_add(tf.IndexedSlices(values, rows))

    def close(self) -> None:
        del self._layer.call
