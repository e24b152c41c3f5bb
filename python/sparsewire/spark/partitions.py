"""Gives each worker one partition."""

from __future__ import annotations

import re

from pyspark.sql import DataFrame, SparkSession

_MOST_BY_DEFAULT = 16


def slots(spark: SparkSession) -> int:
    """How many tasks the cluster can run at once just now."""
    return max(1, spark.sparkContext.defaultParallelism // int(spark.conf.get("spark.task.cpus", "1") or 1))


def one_per_worker(df: DataFrame, workers: int | None) -> tuple[DataFrame, int]:
    """Merges partitions where it can, because a shuffle may move more bytes than all of training."""
    count = _known_count(df)
    if workers is None:
        workers = min(slots(df.sparkSession), count or _MOST_BY_DEFAULT, _MOST_BY_DEFAULT)
    return (df.coalesce(workers) if count >= workers else df.repartition(workers)), workers


def _known_count(df: DataFrame) -> int:
    """Returns 0 for a plan that shuffles: adaptive execution would run the shuffle just to count its partitions."""
    uncached = df._jdf.queryExecution().executedPlan().toString().split("InMemoryRelation")[0]
    return 0 if re.search(r"\bExchange ", uncached) else df.rdd.getNumPartitions()
