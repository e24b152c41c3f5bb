"""Awkward partitions, and when they are worth a shuffle."""

import numpy as np
import pytest
import torch
from models import estimator

MEANS = np.random.default_rng(0).normal(0, 0.9, (6, 12))


def draw(seed, count):
    rng = np.random.default_rng(seed)
    y = rng.integers(len(MEANS), size=count)
    return (MEANS[y] + rng.standard_normal((count, 12))).astype(np.float32), y


def fit(df, **settings):
    """Returns the accuracy on fresh rows, and the summary."""
    settings = {"model_fn": lambda: torch.nn.Linear(12, 6), "lr_schedule": "linear", "balance": None} | settings
    fitted = estimator(epochs=6, **settings).fit(df)
    x, y = draw(1, 20_000)
    return (fitted.module(torch.from_numpy(x)).argmax(1).numpy() == y).mean(), fitted.summary


@pytest.fixture(scope="module")
def partitioned(spark):
    def build(sizes, *, by_label=False):
        x, y = draw(2, sum(sizes))
        rows = [(x[i].tolist(), int(y[i])) for i in (np.argsort(y) if by_label else range(len(y)))]
        parts = [rows[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
        rdd = spark.sparkContext.parallelize(parts, len(parts)).flatMap(iter)
        df = spark.createDataFrame(rdd, "features array<float>, label int").cache()
        assert df.count() == len(y)
        return df

    yield build
    spark.catalog.clearCache()


@pytest.fixture(scope="module")
def even(partitioned):
    accuracy, (x, y) = fit(partitioned([3000, 3000]))[0], draw(1, 20_000)
    assert accuracy > (((x[:, None] - MEANS) ** 2).sum(2).argmin(1) == y).mean() - 0.01  # the best that can be done
    return accuracy


@pytest.mark.parametrize(
    ("sizes", "by_label", "workers"),
    [([500] * 12, False, None), ([1200] * 5, False, 5), ([5900, 100], False, 2), ([3000, 3000], True, 2)],
    ids=["more partitions than slots", "more workers than slots", "heavy skew", "sorted by label"],
)
def test_an_awkward_layout_ends_within_a_point_and_is_shuffled_only_if_sorted_or_skewed(
    partitioned, even, sizes, by_label, workers
):
    accuracy, summary = fit(partitioned(sizes, by_label=by_label), num_workers=workers)
    assert accuracy > even - 0.01
    assert summary.shuffle_bytes > 6000 * 48 if by_label or len(set(sizes)) > 1 else summary.shuffle_bytes == 0
    assert len(summary.passes) == (workers or 2)
    assert min(summary.passes) >= 1


def test_waves_share_one_learning_rate_schedule(partitioned):
    def step(module, optimizer, batch):
        from pyspark import TaskContext

        module(*batch.inputs).sum().backward()
        return optimizer.param_groups[0]["lr"] / 0.02 if TaskContext.get().partitionId() >= 4 else None

    history = fit(partitioned([1000] * 6), num_workers=6, step_fn=step)[1].history
    assert 0.15 < history[0]["loss"] < 0.55  # the last wave starts with about a third of the rate
