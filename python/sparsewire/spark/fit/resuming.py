"""Says which run a fit is, so that a checkpoint folder resumes no other."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...core.job import Job
from ...core.summary import Summary
from ...frameworks.base import Settings, Source
from ..data.selection import HELD_OUT


def identity(settings: Settings, sources: Sequence[Source], rows: DataFrame, model: Any) -> dict[str, Any]:
    """Returns the job's settings that identify the run. `model` has its initial weights."""
    return {"_rows": fingerprint(sources, rows), "_own_start": settings["init_from"] is not None}


def announce(job: Job, settings: Settings, folder: str | None, say: Callable[[str], None]) -> None:
    if job.resumed_steps:
        say(f"going on from step {job.resumed_steps} in {folder}")
    if job._other_rows:
        start = "init_from" if settings["init_from"] is not None else "that run's weights"
        warnings.warn(
            f"{folder} holds a run on other rows, so this fit trains all its epochs from {start}", stacklevel=1
        )


def warn_if_finished(job: Job, summary: Summary, settings: Settings) -> None:
    if (folder := settings["checkpoint_dir"]) and 0 < job.resumed_steps == summary.steps:
        warnings.warn(
            f"{folder} holds a finished run, so this fit trained nothing and returns that run's model: "
            f"raise {'max_iter' if settings['steps'] else 'epochs'} to go on, "
            "or use another checkpoint_dir to start anew",
            stacklevel=1,
        )


def fingerprint(sources: Sequence[Source], rows: DataFrame) -> str:
    """Identifies the rows, whatever their order and their partitions, and the order of classes. It reads them all."""
    fields = [field for field in rows.schema if field.name != HELD_OUT]
    # Spark refuses to hash a map.
    hashable = [F.to_json(F.struct(f.name)) if "map<" in f.dataType.simpleString() else F.col(f.name) for f in fields]
    count, total = rows.agg(F.count("*"), F.sum(F.xxhash64(*hashable).cast("decimal(38,0)"))).collect()[0]
    classes = [source.classes for source in sources if source.classes]
    return f"{count}:{total}" + (f":{zlib.crc32(ascii(classes).encode())}" if classes else "")
