"""Keeps a fit's rows on the executors' disks, so that the user's query runs once however often they are read."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F


@contextlib.contextmanager
def computed_once(df: DataFrame) -> Iterator[DataFrame]:
    """Spark computes a partition when it is first read, and again only if it is lost with its executor."""
    spark, name = df.sparkSession, f"sparsewire_{uuid.uuid4().hex}"
    # Spark finds a cache by its plan. The filter sets this plan apart from the user's and from another fit's.
    # The view pins it: Spark Connect would analyse it for each query, and draw new seeds for its random columns.
    df.where(F.lit(name).isNotNull()).createTempView(name)
    try:
        yield spark.table(name).persist(StorageLevel.DISK_ONLY)
    finally:
        with contextlib.suppress(Exception):  # a session that has stopped holds nothing, and the fit's error says why
            spark.catalog.dropTempView(name)  # and its cache
