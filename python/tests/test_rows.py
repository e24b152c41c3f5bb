"""Each row counts once: the query runs once, held-out rows stay held out, and every worker has a fair share."""

import contextlib
import dataclasses
import os
import random

import numpy as np
import pytest
import torch
from pyspark import StorageLevel
from pyspark.sql import functions as F

import sparsewire as sw
from sparsewire.frameworks.settings import Settings
from sparsewire.spark.cluster.session import session_of
from sparsewire.spark.data import selection
from sparsewire.spark.fit import partitioning

SETTINGS = Settings(features_col="id", num_workers=2, batch_size=1)


@contextlib.contextmanager
def arranged(df, **settings):
    settings = dataclasses.replace(SETTINGS, **settings)
    sources, rows = selection.select(df, settings, text=False)
    session, usual = session_of(df.sparkSession), {"period": 12, "density": 0.1}
    with partitioning.arranged(session, rows, sources, settings, usual, 4, print) as arrangement:
        yield arrangement


def ids(rows):
    return sorted(row.c0 for row in rows.select("c0").collect())


def sizes(rows):
    """The training rows of each partition."""

    def count(batches):
        import pyarrow as pa

        yield pa.RecordBatch.from_pydict({"n": [sum(batch.num_rows for batch in batches)]})

    return [row.n for row in selection.for_training(rows).mapInArrow(count, "n long").collect()]


def mixed(spark, rows=1000, partitions=2, **columns):
    columns = {"id": "rand(1)", "label": "rand(2)"} | columns
    return spark.range(0, rows, 1, partitions).selectExpr(*(f"{sql} AS {name}" for name, sql in columns.items()))


def unordered(spark, rows):
    """Gives the rows of each partition in a new order each time, as a database may."""
    rdd = spark.sparkContext.parallelize(rows, 2).mapPartitions(lambda part: sorted(part, key=lambda _: os.urandom(4)))
    return spark.createDataFrame(rdd, "id long, label long")


def kept(spark):
    return set(spark.sparkContext._jsc.getPersistentRDDs())


def lose(spark, rdds):
    """Does to cached blocks what the death of their executors does."""
    assert rdds
    for rdd in map(spark.sparkContext._jsc.getPersistentRDDs().get, rdds):
        level = rdd.getStorageLevel()
        rdd.unpersist(True).persist(level)


@pytest.mark.parametrize(
    ("query", "settings"),
    [
        (lambda df, other: df, {"num_workers": None, "validation": 0.2}),
        (lambda df, other: df, {"num_workers": 1}),
        (lambda df, other: other.union(df.repartition(3)), {"validation": 0.2, "shuffle": True}),
    ],
    ids=["plain", "one worker", "shuffles beside a cache"],
)
def test_a_fit_computes_its_query_once(spark, query, settings):
    count = spark.sparkContext.accumulator(0)
    seen = F.udf(lambda label: count.add(1) or str(label < 0.5), "string", useArrow=False)
    other = mixed(spark, 10, label="'True'").cache()
    df = query(mixed(spark, 300).withColumn("label", seen("label")), other)
    settings = {"features_col": "id", "task": "multiclass", "num_workers": 2, "verbose": False} | settings
    sw.TorchEstimator(model_fn=lambda: torch.nn.Linear(1, 2), **settings).fit(df)
    other.unpersist()
    assert count.value == 300


def test_fits_of_one_frame_leave_each_others_rows_and_the_users_cache_alone(spark):
    drawn = F.udf(lambda: random.SystemRandom().random(), "double", useArrow=False).asNondeterministic()
    df = mixed(spark).withColumn("id", drawn())
    cached = mixed(spark).toDF("c0", "c1").cache()
    assert cached.count() == 1000
    before = kept(spark)
    with arranged(df) as first:
        rows = ids(first.rows)
        with arranged(df) as second, arranged(cached, features_col="c0", label_col="c1"):
            assert ids(second.rows) == ids(second.layout.rows)
        assert ids(first.layout.rows) == rows
    assert cached.storageLevel != StorageLevel.NONE
    assert kept(spark) == before
    assert not [table for table in spark.catalog.listTables() if table.name.startswith("sparsewire")]
    cached.unpersist()


def test_the_same_rows_are_held_out_and_dealt_to_a_worker_after_their_executor_is_lost(spark):
    def places(layout):
        return sorted(layout.rows.withColumn("worker", F.spark_partition_id()).collect())

    before = kept(spark)
    with arranged(unordered(spark, [(i // 2, i // 2 % 3) for i in range(1000)]), validation=0.3) as arrangement:
        first = places(arrangement.layout)
        lose(spark, kept(spark) - before)
        assert places(arrangement.layout) == first
        held_out = ids(selection.for_validation(arrangement.layout.rows))
    assert held_out == [row.c0 for row in first if row.held_out]
    assert 250 < len(held_out) < 350


def test_random_marks_hold_and_a_fit_that_loses_them_is_refused(spark):
    drawn = F.udf(lambda: random.SystemRandom().random() < 0.3, "boolean", useArrow=False)
    df, before = mixed(spark).withColumn("held", drawn()), kept(spark)
    with arranged(df, validation="held", shuffle=True) as arrangement:
        training = ids(selection.for_training(arrangement.layout.rows))
        held_out = ids(selection.for_validation(arrangement.layout.rows))
        assert sorted(training + held_out) == ids(arrangement.rows)
    with pytest.raises(sw.DataError, match="is not deterministic"), arranged(df, validation="held"):
        lose(spark, kept(spark) - before)


def test_a_share_depends_on_the_seed_and_not_on_the_partitions(spark):
    def held_out(partitions, seed):
        settings = dataclasses.replace(SETTINGS, validation=0.2, seed=seed)
        rows = selection.select(mixed(spark, 1000, partitions, id="id", label="id % 2"), settings, text=False)[1]
        return ids(selection.for_validation(rows))

    assert held_out(1, 0) == held_out(3, 0) != held_out(3, 1)


def test_copies_of_a_row_are_split_by_the_share(spark):
    with arranged(mixed(spark, 50_000, id="id % 4", label="0"), validation=0.2) as arrangement:
        held_out = np.bincount(ids(selection.for_validation(arrangement.rows)))
    assert held_out == pytest.approx([2500] * 4, abs=10)


@pytest.mark.parametrize(
    ("columns", "settings", "remark"),
    [
        ({}, {}, ""),
        ({}, {"validation": 0.2}, ""),
        ({"id": "id"}, {}, 'shuffling the rows, because the partitions differ in column "id"'),
        ({"second": "id < 2000"}, {"label_col": ["label", "second"]}, 'differ in column "second"'),
        ({"w": "rand(3) * (1 + id DIV 2000)"}, {"weight_col": "w"}, 'differ in column "w"'),
        ({"label": "id < 100"}, {"shuffle": False}, "using one worker, because the partitions differ"),
        ({"held": "id >= 2000"}, {"shuffle": False, "validation": "held"}, "using one worker, because the validation"),
        ({}, {"shuffle": False}, ""),
        ({}, {"shuffle": True}, "shuffle is set"),
    ],
)
def test_rows_move_only_if_the_partitions_differ(spark, columns, settings, remark):
    with arranged(mixed(spark, 4000, 4, **columns), **settings) as arrangement:
        layout = arrangement.layout
    assert remark in layout.remark
    assert bool(layout.remark) == bool(remark)
    assert layout.workers == (1 if "one worker" in remark else 2)


@pytest.mark.parametrize(
    ("rows", "partitions", "held", "workers", "expected"),
    [
        (1000, 4, "id >= 500", 2, [250] * 2),
        (1000, 2, "id > 530", 3, [177] * 3),
        (1000, 1, "false", 5, [200] * 5),
        (100, 10, "id % 16 > 0", 9, [3, 2, 2]),
        (100, 2, "id > 0", 2, [1]),
    ],
)
def test_every_worker_gets_its_share_of_training_rows(spark, rows, partitions, held, workers, expected):
    with arranged(mixed(spark, rows, partitions, held=held), validation="held", num_workers=workers) as arrangement:
        assert sizes(arrangement.layout.rows) == expected
        assert arrangement.layout.workers == len(expected)


@pytest.mark.parametrize(
    ("change", "workers"),
    [
        (lambda df, cached: df.orderBy("id"), 4),
        (lambda df, cached: df.repartition(2), 2),
        (lambda df, cached: cached, 2),
        (lambda df, cached: cached.union(df.orderBy("id")), 4),
    ],
)
def test_a_small_result_of_a_shuffle_is_spread_unless_the_user_chose_its_partitions(spark, change, workers):
    cached = mixed(spark, 5000).repartition(2).cache()
    with arranged(change(mixed(spark, 5001), cached), num_workers=None) as arrangement:
        assert arrangement.layout.workers == workers
    cached.unpersist()


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"label": "randn(0) + (id DIV 2000)"}, {"balance": "off"}),
        ({"w": "1 + 9 * (id DIV 3000)", "label": "randn(0) / 3 + 2 * (id DIV 3000)"}, {"weight_col": "w"}),
        ({"label": "randn(0) + id / 3000"}, {"num_workers": 4}),
    ],
    ids=["without balancing", "weights", "in waves"],
)
def test_a_fit_finds_the_mean_of_all_rows_although_a_worker_is_slow(spark, columns, settings):
    class Bias(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(torch.zeros(1))

        def forward(self, x):
            from processes import work_for
            from pyspark import TaskContext

            if self.training and (task := TaskContext.get()):
                work_for(len(x) * (8e-4 if task.partitionId() else 1e-4))
            return self.bias.expand(len(x), 1)

    df = mixed(spark, 4000, 4, **{"w": "1"} | columns)
    mean = df.selectExpr("sum(label * w) / sum(w)").first()[0]
    settings = {"learning_rate": 0.03, "lr_schedule": "linear", "epochs": 4, "num_workers": 2} | settings
    fitted = sw.TorchEstimator(model_fn=Bias, features_col="id", task="regression", verbose=False, **settings).fit(df)
    assert fitted.module.bias.item() == pytest.approx(mean, abs=0.1)
