"""Follows the ids that a Keras `Embedding` looks up."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from ...core.keyed.keys import Keys, Values
from .sized_tables import VariableRows

_MOST_IDS = 1 << 20  # between two exchanges


class LookedUpRows(VariableRows):
    """Steps run as compiled graphs, so the layer writes its ids to a variable of ours.

    A graph that was traced before does not, and a model may use the table without the layer.
    """

    doubtful = True

    def __init__(self, layer: Any) -> None:
        super().__init__(layer.embeddings)
        self._layer, self._table = layer, layer.embeddings.value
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

    @staticmethod
    def can_follow(layer: Any) -> bool:
        """The replicas of a distribution strategy could not write to one variable."""
        return not isinstance(layer.embeddings.value, tf.distribute.DistributedValues)

    def used(self) -> Keys | None:
        count = int(self._count)
        self._count.assign(0)
        used: Keys = self._ids[:count].numpy() % self._table.shape[0]  # Keras counts a negative id from the end
        return used if count <= _MOST_IDS else None

    def read(self, rows: Keys | slice) -> Values:
        keys = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        values: Values = self._table.sparse_read(keys).numpy()
        return values

    def write(self, rows: Keys, values: Values) -> None:
        self._table.scatter_update(tf.IndexedSlices(values, rows))

    def close(self) -> None:
        if "call" in vars(self._layer):
            del self._layer.call
