"""Gives each worker one partition that stands for all rows, and shuffles only if the partitions are not such already.

A worker's weight in the model follows its speed and when it runs, not its rows. That does no harm only if every worker
has a fair sample. But a shuffle may move more bytes than all of training.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

from ...frameworks.base import Source
from . import likeness, selection, shuffling
from .census import Partition

#: A partition has its share if its training rows are within this factor of the mean.
_UNEVEN = 2
#: With fewer rows in a partition, even a large difference could pass for chance.
_FEWEST_TO_COMPARE = 100


@dataclass(frozen=True)
class Layout:
    rows: DataFrame
    workers: int
    #: What was done about the partitions and why, if they could not be taken as they were.
    remark: str = ""


def arrange(
    rows: DataFrame,
    partitions: Sequence[Partition],
    sources: Sequence[Source],
    most: int,
    shuffle: bool | str,
    wants_all: Callable[[], bool],
) -> Layout:
    """`wants_all` says whether too few partitions are a reason to shuffle, or else to use fewer workers."""
    sizes = [part.training for part in partitions]
    most = max(1, min(most, sum(sizes) // 2))  # BatchNorm needs two rows
    if most == 1:
        return Layout(rows.coalesce(1), 1)
    workers = min(most, len(partitions))
    kept = Layout(rows if workers == len(partitions) else rows.coalesce(workers), workers)
    if shuffle is False:
        if any(part.held_out and not part.training for part in partitions):
            why: str | None = "the validation rows have partitions of their own"
        else:
            why = _difference(partitions, sources)
        return Layout(rows.coalesce(1), 1, f"using one worker, because {why} and shuffle is False") if why else kept

    mean = sum(sizes) / len(sizes)
    if shuffle is True:
        why = "shuffle is set"
    elif workers < most and wants_all():
        why = f"there are {workers} partitions for {most} workers"
    elif min(sizes) < mean / _UNEVEN or max(sizes) > mean * _UNEVEN:
        why = f"the partitions have from {min(sizes)} to {max(sizes)} training rows"
    elif workers > 1 and min(sizes) < _FEWEST_TO_COMPARE:
        why = "the partitions are too small to compare"
    elif not (why := _difference(partitions, sources)):
        return kept
    labels = [f"c{i}" for i, source in enumerate(sources) if source.role == "label"]
    return Layout(shuffling.deal(rows, partitions, labels, most), most, f"shuffling the rows, because {why}")


def _difference(partitions: Sequence[Partition], sources: Sequence[Source]) -> str | None:
    column = likeness.unlike_column([part.sketch for part in partitions], selection.targets(sources))
    if column is None:
        return None
    return "the partitions differ in " + (f'column "{sources[column].name}"' if column >= 0 else "their rows")
