"""Telling partitions that differ from random shares of the same rows, and mixing the rows of one."""

import datetime
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from sparsewire.spark.data import cache, likeness, sketch


def sketched(columns, seed):
    """The last column is the label."""
    arrays = [c if isinstance(c, pa.Array) else pa.array(list(c) if np.ndim(c[0]) else c) for c in columns]
    sample = sketch.Sample(seed)
    for start in range(0, len(arrays[0]), 700):
        sample.add([array[start : start + 700] for array in arrays])
    return sample.sketch([len(columns) - 1])


def unlike(draw, kinds, seed=0):
    rng = np.random.default_rng(seed)
    parts = [draw(rng, 1500 + 100 * i, kind) for i, kind in enumerate(kinds)]
    return likeness.unlike_column([sketched(part, i) for i, part in enumerate(parts)], [len(parts[0]) - 1])


def ragged(rng, n, longest):
    return pa.array([rng.integers(0, 500, length).tolist() for length in rng.integers(1, longest, n)])


def dates(rng, n, first):
    return pa.array(
        [datetime.date(2020, 1, 1) + datetime.timedelta(int(days)) for days in first + rng.integers(0, 99, n)]
    )


def maps(rng, n, shift):
    return pa.array([[("key", x)] for x in rng.normal(shift, 1, n)], pa.map_(pa.string(), pa.float64()))


#: Each draws a partition, of another kind if `k` is 1, and names the column that then shows it.
TABLES = {
    "a label's mean": (lambda g, n, k: [g.random(n), g.normal(0.2 * k, 1, n)], 1),
    "a label's spread": (lambda g, n, k: [g.random(n), g.normal(1000, 1 + k, n)], 1),
    "a rare class": (lambda g, n, k: [g.random(n), g.random(n) < 0.002 + 0.04 * k], 1),
    "text labels": (lambda g, n, k: [g.random(n), g.choice(["a", "b", "c"], n, p=[0.4 - k / 5, 0.2, 0.4 + k / 5])], 1),
    "one small feature of many": (
        lambda g, n, k: [np.c_[g.normal(0, 1e4, (n, 50)), g.normal(k / 200, 0.01, n)], g.random(n)],
        0,
    ),
    "the sign of a slope": (lambda g, n, k: [x := g.normal(0, 1, n), x * (1 - 2 * k) + g.normal(0, 1, n)], 0),
    "the sign of a product": (lambda g, n, k: [x := g.normal(0, 1, (n, 6)), (x[:, 1] * x[:, 4] > 0) ^ bool(k)], -1),
    "what ids mean": (lambda g, n, k: [x := g.integers(0, 10, n), (x + k) % 2], 0),
    "which ids occur": (lambda g, n, k: [2 * g.integers(0, 100, n) + k, g.random(n)], 0),
    "a label that is a feature": (lambda g, n, k: [y := g.integers(0, 2, n), y ^ k], 0),
    "heavy tails": (lambda g, n, k: [g.lognormal(k, 2, (n, 3)), g.standard_cauchy(n)], 0),
    "constants": (lambda g, n, k: [np.full((n, 2), [0.1, 7.3 + k]), np.full(n, 0.1)], 0),
    "nulls": (lambda g, n, k: [pa.array(g.random(n), mask=g.random(n) < 0.1 + k / 5), g.random(n)], 0),
    "only nulls": (lambda g, n, k: [pa.nulls(n, pa.list_(pa.int64())) if k else ragged(g, n, 9), g.random(n)], 0),
    "lengths": (lambda g, n, k: [ragged(g, n, 9 + 3 * k), g.random(n)], 0),
    "files": (lambda g, n, k: [pa.array([g.bytes(30) + bytes([k] * 3) for _ in range(n)]), g.random(n)], 0),
    "a struct's dates": (lambda g, n, k: [pa.StructArray.from_arrays([dates(g, n, 20 * k)], ["a"]), g.random(n)], 0),
    "maps": (lambda g, n, k: [maps(g, n, k), g.random(n)], 0),
}


@pytest.mark.parametrize("table", TABLES)
def test_partitions_that_differ_are_found_and_random_shares_are_not(table):
    draw, column = TABLES[table]
    assert unlike(draw, [0, 1]) == unlike(draw, [0, 0, 1, 0]) == column
    assert [unlike(draw, [0, 0, 0], seed) for seed in range(3)] == [None] * 3


def test_the_sample_is_drawn_from_the_whole_partition(monkeypatch):
    monkeypatch.setattr(sketch, "_SAMPLE_BYTES", 4000)
    x = np.arange(20_000.0)
    wide = np.c_[x, x, x]
    rising, falling = sketched([wide, x], 0), sketched([wide[::-1], x[::-1]], 1)
    assert rising["moments"][1, " value"][0] == 500
    assert likeness.unlike_column([rising, falling], [1]) is None
    assert (rising["excerpt"][0, "[]", 2] == rising["excerpt"][1, "", 0]).all()


def test_every_window_of_a_large_sorted_partition_is_a_fair_sample(monkeypatch):
    monkeypatch.setattr(cache, "CHUNK_BYTES", 4000)
    monkeypatch.setattr(cache, "WINDOW_BYTES", 128_000)
    with closing(cache.RowCache()) as rows:
        for ids in np.arange(128_000).reshape(-1, 1000):
            rows.append(pa.RecordBatch.from_pydict({"c0": ids}))
        rows.seal()
        windows = [window["c0"].to_numpy() for window in rows.windows(np.random.default_rng(0))]
    assert len(windows) == 8
    assert (np.sort(np.concatenate(windows)) == np.arange(128_000)).all()
    for window in windows:  # 125 rows are due of each of 128 classes
        assert 50 < np.bincount(window // 1000, minlength=128).min() <= np.bincount(window // 1000).max() < 250
