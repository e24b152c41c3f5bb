"""Runs a Spark job in the background, so that the fitting thread can watch it."""

from __future__ import annotations

import inspect
import re
import time
import uuid
from concurrent import futures
from typing import Any

from pyspark import InheritableThread
from pyspark.sql import DataFrame

from ...core.errors import SparsewireError
from .session import Session

_CANCEL_SECONDS = 30


class Query:
    """A DataFrame that is being collected in the background. Leaving its `with` block cancels it."""

    def __init__(self, session: Session, df: DataFrame) -> None:
        self._session, self.df, self.tag = session, df, f"sparsewire-{uuid.uuid4().hex}"
        self._rows: futures.Future[list[Any]] = futures.Future()
        # It inherits the caller's job group and scheduler pool. Spark 3.5's takes no session.
        options = {"session": session.spark} if "session" in inspect.signature(InheritableThread).parameters else {}
        InheritableThread(self._collect, daemon=True, **options).start()

    def __enter__(self) -> Query:
        return self

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + _CANCEL_SECONDS
        while not self._rows.done() and time.monotonic() < deadline:  # its Spark job may not have begun yet
            self._session.cancel(self.tag)
            self.wait(1)

    def _collect(self) -> None:
        try:
            self._session.tag(self.tag)
            self._rows.set_result(self.df.collect())
        except BaseException as error:
            self._rows.set_exception(error)

    def wait(self, seconds: float) -> bool:
        """Returns whether it has ended."""
        return bool(futures.wait([self._rows], seconds).done)

    def error(self) -> BaseException | None:
        """Returns what Spark raised, for a query that has ended."""
        return self._rows.exception(0)

    def rows(self, failure: type[Exception] = SparsewireError) -> list[Any]:
        """Returns the result of a query that has ended, or raises `failure` with the root cause on its first line."""
        if error := self.error():
            raise failure(f"{_root_cause(str(error))}\n\nSpark reported:\n{error}")
        return self._rows.result()


def _root_cause(report: str) -> str:
    """Finds the line that matters among the frames of Spark's report."""
    pattern = r"^[\s:]*(?:[a-z_][\w.]*\.)?([A-Z]\w*(?:Error|Exception): .+)$"
    line: str = (re.findall(pattern, report.split("\tat ")[0], re.M) or [report.strip().partition("\n")[0]])[-1]
    line = line.rpartition("most recent failure: ")[2]
    if "Python worker exited unexpectedly" in line:
        return f"a Python worker was killed or crashed, most often for lack of memory: {line}"
    return line
