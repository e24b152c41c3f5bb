"""Runs a function of Sparsewire's over some rows on the executors, and waits for what it finds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame

from ...core.errors import SparsewireError, WorkerError
from .query import Query
from .session import Session
from .shipping import ExecutorPackage

#: Takes record batches, and yields others whose one column is "result".
Function = Callable[[Any], Iterator[Any]]


@dataclass(frozen=True)
class Tasks:
    session: Session
    package: ExecutorPackage
    #: The ResourceProfile that tasks with a model ask for, if not the default.
    profile: Any = None

    def over(self, rows: DataFrame, name: str, function: Function) -> DataFrame:
        """Spark's UI shows the name."""
        profile = {} if self.profile is None else {"profile": self.profile}  # Spark 3.5 takes none
        return rows.mapInArrow(self.package.task(name, function), "result binary", **profile)

    def run(self, name: str, seconds: float, rows: DataFrame, function: Function) -> list[bytes]:
        with Query(self.session, self.over(rows, name, function)) as query:
            if not query.wait(seconds):
                raise SparsewireError(
                    f"Spark did not finish {name} in {seconds:.0f} s: check its queue, or raise timeout"
                )
            return [bytes(row.result) for row in query.rows(WorkerError)]
