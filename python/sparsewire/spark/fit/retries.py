"""Decides whether a fit goes on after Spark has given up on its tasks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from pyspark.errors import PythonException

from ...core.errors import TransientError
from ..cluster.query import Query
from ..cluster.session import Session

#: A task may be lost so many times in a row without a step that counts.
MOST_LOSSES = 3


def lost(rank: int, error: Exception) -> TransientError:
    """What a task raises to be run again. Only its traceback's text reaches the driver, so it names its rank."""
    return TransientError(f"worker {rank} was lost: {error}")


_LOST = re.compile(rf"{TransientError.__name__}: worker (\d+) was lost: ")


class Retries:
    """Counts the losses of each rank's task since that rank last made progress."""

    def __init__(self, session: Session, steps: Mapping[int, int]) -> None:
        """`steps` are those that each rank has to begin with."""
        self._session, self._steps = session, dict(steps)
        self._lost: Counter[int | None] = Counter()  # None stands for the whole stage

    def allow(self, query: Query, steps: Mapping[int, int]) -> bool:
        """Whether to run the tasks of a failed query again, given each rank's steps so far."""
        if not (losses := self._losses(query)):
            return False
        advanced: set[int | None] = {rank for rank, count in steps.items() if count > self._steps.get(rank, 0)}
        self._steps |= steps
        self._lost.update(losses)
        for rank in advanced | ({None} if advanced else set()):
            del self._lost[rank]
        return all(times < MOST_LOSSES for times in self._lost.values())

    def _losses(self, query: Query) -> Counter[int | None]:
        """Returns none if the query was cancelled, or failed in a way that would only recur."""
        error = query.error()
        if isinstance(error, PythonException):
            return Counter(int(rank) for rank in _LOST.findall(str(error))[:1])
        if not self._session.gave_up(error):
            return Counter()
        ranks: list[int | None] = [*self._session.failed_partitions(query.tag)]
        return Counter(ranks or [None])
