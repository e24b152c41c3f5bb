"""Shuffles rows as cards are dealt, so that all workers get the same number and the same mix of labels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from . import selection, split
from .census import Partition

_KEY = "worker_key"
#: `monotonically_increasing_id` has the partition's number above so many bits, and the row's below.
_ROW_BITS = 33


def deal(rows: DataFrame, partitions: Sequence[Partition], labels: Sequence[str], workers: int) -> DataFrame:
    """A row's worker does not depend on the order in its partition, so a retried task gets the same rows."""
    keys = F.array(*map(F.lit, _keys(workers)))

    def with_keys(some: DataFrame, counts: list[int]) -> DataFrame:
        # Each partition goes on with the worker after the one that got the last row of the partition before.
        starts = F.array(*(F.lit(start % workers) for start in itertools.accumulate([0, *counts])))
        ordered = some.sortWithinPartitions(*labels, split.content_hash(selection.contents(rows)))
        numbered, number = ordered.withColumn(_KEY, F.monotonically_increasing_id()), F.col(_KEY)
        place = F.get(starts, F.shiftright(number, _ROW_BITS).cast("int")) + number % (1 << _ROW_BITS)
        return numbered.withColumn(_KEY, F.get(keys, (place % workers).cast("int")))

    held_out = selection.is_held_out(rows)
    dealt = with_keys(rows.where(~held_out), [part.training for part in partitions])
    if selection.HELD_OUT in rows.columns:
        # The same mark, in a form from which Spark sees that a query for validation rows need not move these.
        dealt = dealt.withColumn(selection.HELD_OUT, F.when(F.col(selection.HELD_OUT).isNotNull(), False))
        dealt = dealt.union(with_keys(rows.where(held_out), [part.held_out for part in partitions]))
    return dealt.repartition(workers, _KEY).drop(_KEY)


def _keys(workers: int) -> list[int]:
    """Returns for each partition a number that Spark's hash partitioning sends there."""
    found: dict[int, int] = {}
    numbers = itertools.count()
    while len(found) < workers:
        found.setdefault(_murmur3(key := next(numbers)) % workers, key)
    return [found[worker] for worker in range(workers)]


def _murmur3(number: int) -> int:
    """Spark's `hash` of an int. Bucketed tables depend on it, so it is the same in every version."""
    mask = 0xFFFFFFFF

    def rotated(x: int, bits: int) -> int:
        return (x << bits | x >> 32 - bits) & mask

    x = 42 ^ rotated(number * 0xCC9E2D51 & mask, 15) * 0x1B873593 & mask
    x = (rotated(x, 13) * 5 + 0xE6546B64 & mask) ^ 4
    x = (x ^ x >> 16) * 0x85EBCA6B & mask
    x = (x ^ x >> 13) * 0xC2B2AE35 & mask
    x ^= x >> 16
    return x - (x >> 31 << 32)
