"""Ends a Spark job in each way, and writes how many times in a row a fit would run it again."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
from pyspark import TaskContext
from pyspark.sql import SparkSession

from sparsewire.spark.cluster.query import Query
from sparsewire.spark.cluster.session import session_of
from sparsewire.spark.fit import retries

folder = Path(sys.argv[1])
spark = SparkSession.builder.config("spark.sql.ansi.enabled", "true").getOrCreate()
session = session_of(spark)


def failing(fault):
    """Rank 1 of 2 meets the fault."""

    def task(batches):
        if TaskContext.get().partitionId() == 1:
            fault()
        yield from batches

    return spark.range(2, numPartitions=2).mapInArrow(task, "id long")


def kill_the_executor():
    next(parent for parent in psutil.Process().parents() if parent.name() == "java").kill()
    os._exit(1)


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def raising(error):
    def fault():
        raise error

    return fault


def crash_and_then_wait():
    if TaskContext.get().attemptNumber() == 0:
        crash()
    (folder / "waiting").touch()
    signal.pause()


def allowed(df):
    with Query(session, df) as query:
        while not query.wait(0.1) and not (folder / "waiting").exists():
            pass  # leaving the block cancels it
    assert query.error()

    def times(steps):
        counter = retries.Retries(session, {})
        return next((run for run in range(10) if not counter.allow(query, steps(run + 1))), "always")

    return {
        "nobody advances": times(lambda run: {}),
        "the other advances": times(lambda run: {0: run}),
        "it advances": times(lambda run: {1: run}),
    }


cases = {
    "a fault of the data": spark.range(2).selectExpr("1 / id"),
    "an exception": failing(raising(ValueError("cannot run anywhere due to a typo"))),
    "a transient fault": failing(raising(retries.lost(1, OSError("no route")))),
    "a crashed Python": failing(crash),
    "a lost executor": failing(kill_the_executor),
    "cancelled after a loss": failing(crash_and_then_wait),
}
(folder / "result.json").write_text(json.dumps({name: allowed(df) for name, df in cases.items()}))
spark.stop()
