"""Keras's embedding tables, which are exchanged row by row."""

import keras
import numpy as np
import pytest
from keras import layers

import sparsewire as sw

ROWS = 20_000
IDS = np.random.default_rng(0).integers(0, ROWS // 2, (800, 1))


class Direct(layers.Layer):
    """Reads a few more rows without calling the layer."""

    def __init__(self, table):
        super().__init__()
        self.table = table

    def call(self, ids):
        return self.table(ids) + keras.ops.take(self.table.embeddings, ROWS // 2 + ids % 3, axis=0) / 4


def make(optimizer, wrap=lambda table: table, **options):
    table = layers.Embedding(ROWS, 4, keras.initializers.RandomNormal(stddev=1, seed=0))
    model = keras.Sequential([keras.Input((1,), dtype="int32"), wrap(table)])
    model.compile(optimizer(), "mse", **options)
    return model


def fit(model, *callbacks, ids=IDS):
    model.fit(ids, np.full((len(ids), 1, 4), 3.0), 8, shuffle=False, verbose=0, callbacks=list(callbacks))


def sgd():
    return keras.optimizers.SGD(1.0)


@pytest.mark.parametrize(
    ("optimizer", "options", "traced", "followed"),
    [
        (sgd, {}, False, True),
        (sgd, {"jit_compile": True, "steps_per_execution": 4}, False, True),
        (sgd, {}, True, False),
        (sgd, {"wrap": Direct}, False, False),
        (lambda: keras.optimizers.AdamW(0.05, weight_decay=0.02), {}, False, False),
    ],
)
def test_one_worker_gives_the_table_of_a_plain_loop(optimizer, options, traced, followed):
    start, alone, model, got = (make(optimizer, **options) for _ in range(4))
    if traced:
        fit(alone, ids=IDS[:8]), fit(model, ids=IDS[:8])
    fit(alone)
    with sw.Job(model) as job:
        with sw.Worker(job.ticket, model) as worker:
            fit(model, sw.KerasCallback(worker))
            assert ("call" in vars(next(x for x in model._flatten_layers() if hasattr(x, "embeddings")))) == followed
        job.pull(got)
    (first,), (wanted,), (found,) = (m.get_weights() for m in (start, alone, got))
    assert np.linalg.norm(found - wanted) < 0.02 * np.linalg.norm(wanted - first)
    moved = (wanted != first).sum()  # a lone worker's last push is exact
    assert job.summary.bytes_up < 800 * 60 + 4 * moved
    fit(model, ids=IDS[:8])  # its graph outlives the worker
    assert not any("call" in vars(layer) for layer in model._flatten_layers())
