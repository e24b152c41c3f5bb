"""The parts of a worker's task that need no Spark."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
import torch

from sparsewire.spark import cache
from sparsewire.spark.batches import shuffled, steps_per_epoch
from sparsewire.spark.columns import Source
from sparsewire.spark.resources import choose_device


def filled(rows, width=1):
    result = cache.RowCache()
    for start in range(0, rows, 1000):
        ids = np.arange(start, min(rows, start + 1000))
        result.append(pa.RecordBatch.from_pydict({"c0": list(ids.repeat(width).reshape(-1, width))}))
    result.seal()
    return closing(result)


def epoch(rows, batch_size, seed):
    return (ids[:, 0] for (ids,) in shuffled(rows, [Source("c0", "feature")], batch_size, np.random.default_rng(seed)))


@pytest.mark.parametrize("count", [0, 1, 2, 16, 17, 18, 33, 2500])
@pytest.mark.parametrize("batch_size", [1, 16])
def test_an_epoch_has_every_row_once_and_no_lone_last_row(count, batch_size, monkeypatch):
    monkeypatch.setattr(cache, "CHUNK_BYTES", 100)
    monkeypatch.setattr(cache, "WINDOW_BYTES", 150)
    with filled(count) as rows:
        batches = list(epoch(rows, batch_size, 0))
    assert sorted(i for batch in batches for i in batch) == list(range(count))
    assert len(batches) == steps_per_epoch(count, batch_size)
    assert all(min(2, count, batch_size) <= len(batch) <= batch_size + 1 for batch in batches)


def test_a_partition_larger_than_the_window_is_mixed_without_being_held(monkeypatch):
    monkeypatch.setattr(cache, "CHUNK_BYTES", 32 << 10)
    monkeypatch.setattr(cache, "WINDOW_BYTES", 1 << 20)
    with filled(40_000, width=100) as rows:  # 32 MB
        first, other = next(epoch(rows, 64, 0)), next(epoch(rows, 64, 1))
        largest = max(window.nbytes for window in rows.windows(np.random.default_rng(0)))
    assert largest < 1.1 * (1 << 20)
    assert first.min() < 10_000 < 30_000 < first.max()
    assert set(first) != set(other)


@pytest.mark.parametrize(
    ("setting", "assigned", "visible", "want"),
    [
        (None, [], None, "cpu"),
        (None, ["3"], None, "cuda:3"),
        ("cuda", ["3"], "2,3", "cuda:1"),
        (None, ["GPU-ab"], "GPU-ab", "cuda:0"),
        ("cpu", ["3"], None, "cpu"),
    ],
)
def test_the_gpu_is_the_one_spark_assigned(setting, assigned, visible, want):
    assert choose_device(setting, assigned, visible) == torch.device(want)
