"""Says which run a fit is, so that a checkpoint folder resumes no other."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...core import messages
from ...core.job import Job
from ...core.summary import Summary
from ...frameworks.base import Source
from ...frameworks.settings import BESIDE_THE_RUN, Settings
from ..data.selection import HELD_OUT
from .digest import digest, is_torch_module

#: These matter only if a metric chooses the best epoch.
_SCORING = frozenset({"metrics", "threshold"})
#: The fields of a Caffe solver that change no step.
_SOLVER_BESIDE = ("max_iter", "display", "snapshot", "snapshot_prefix", "net", "train_net", "weights", "solver_mode")


def identity(settings: Settings, sources: Sequence[Source], rows: DataFrame, model: Any) -> messages.Identity:
    """Checkpoints hold it, so it must not change. `model` has its initial weights."""
    ignored = BESIDE_THE_RUN if settings.monitor else BESIDE_THE_RUN | _SCORING
    if is_torch_module(model):  # which shows all that its function has made
        ignored |= {"model_fn"}
    deciding = {name: value for name, value in vars(settings).items() if value is not None and name not in ignored}
    if solver := settings.solver_spec:
        deciding["solver_spec"] = {name: value for name, value in solver.given.items() if name not in _SOLVER_BESIDE}
    all_rows, split = fingerprints(sources, rows)
    run = digest([all_rows, split, bool(settings.steps), deciding, model])
    return messages.Identity(rows=all_rows, id=run, length=settings.steps or settings.epochs)


def announce(job: Job, settings: Settings, folder: str, say: Callable[[str], None]) -> None:
    if job.resumed_steps:
        say(f"going on from step {job.resumed_steps} in {job._folder}")
    elif settings.checkpoint_dir and _is_beside_another(job, folder):
        say(f"{folder} holds another run, so this fit starts afresh and keeps its checkpoints in {job._folder}")


def _is_beside_another(job: Job, folder: str) -> bool:
    name = PurePosixPath(job._folder).name
    return name.startswith("run-") and name != PurePosixPath(folder).name


def warn_if_finished(job: Job, summary: Summary, settings: Settings) -> None:
    if (folder := settings.checkpoint_dir) and 0 < job.resumed_steps == summary.steps:
        warnings.warn(
            f"{folder} holds a finished run, so this fit trained nothing and returns that run's model: "
            f"raise {'max_iter' if settings.steps else 'epochs'} to go on, "
            "or use another checkpoint_dir to start anew",
            stacklevel=1,
        )


def fingerprints(sources: Sequence[Source], rows: DataFrame) -> tuple[str, str]:
    """Identifies the rows with the order of their classes, and which of them are held out. It reads them all.

    Their order and their partitions do not count. Checkpoints hold the first text, so it must not change.
    """
    fields = [field for field in rows.schema if field.name != HELD_OUT]
    # Spark refuses to hash a map.
    hashable = [F.to_json(F.struct(f.name)) if "map<" in f.dataType.simpleString() else F.col(f.name) for f in fields]
    hashes = F.xxhash64(*hashable).cast("decimal(38,0)")
    held_out = F.when(F.col(HELD_OUT) if HELD_OUT in rows.columns else F.lit(False), hashes)
    count, total, split = rows.agg(F.count("*"), F.sum(hashes), F.sum(held_out)).collect()[0]
    classes = [source.classes for source in sources if source.classes]
    return f"{count}:{total}" + (f":{zlib.crc32(ascii(classes).encode())}" if classes else ""), str(split)
