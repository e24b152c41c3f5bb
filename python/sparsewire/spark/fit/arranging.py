"""Computes a fit's rows, and shares them out among its workers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame

from ...core.messages import Checked
from ...frameworks.base import Settings, Source
from ..cluster.session import Session
from ..data import partitions, selection
from . import sizing


@dataclass(frozen=True)
class Arrangement:
    #: All rows with their validation mark, which may be read any number of times without running the query again.
    rows: DataFrame
    layout: partitions.Layout
    #: Those that follow from the amount of work.
    job_settings: dict[str, Any]


@contextlib.contextmanager
def arranged(
    session: Session,
    df: DataFrame,
    sources: Sequence[Source],
    settings: Settings,
    usual: Checked,
    slots: int | None,
    say: Callable[[str], None],
) -> Iterator[Arrangement]:
    """Gives each worker a partition, and settles the period. `usual` has the rule's own period and density."""
    with partitions.computed_once(session, df) as rows:
        workers, most, steps = settings["num_workers"], min(slots or sizing.MOST_WORKERS, sizing.MOST_WORKERS), 0.0
        choose_period = settings["period"] is None and settings["bandwidth"] is None and workers != 1
        if (workers is None or choose_period) and not settings["steps"]:
            batch_size = settings["batch_size"] * settings["accumulate"]
            steps = sizing.count_steps(
                selection.for_training(rows.rows), settings["epochs"], batch_size, workers, usual["period"]
            )
        if workers is None and not settings["steps"] and sizing.most_workers(steps) < most:
            most = sizing.most_workers(steps)
            say(f"using at most {most} of the task slots, because the whole fit is only {steps:.0f} steps")
        layout = partitions.arrange(rows, selection.first_label(sources), workers, most, settings["shuffle"])
        if layout.why_shuffled:
            say(f"shuffling the rows, because {layout.why_shuffled}")
        steps = settings["steps"] * layout.workers if settings["steps"] else steps
        chosen: dict[str, Any] = {}
        if choose_period and (period := sizing.shorter_period(steps, layout.workers, usual["period"])):
            # A short period would otherwise lower the density, and then gain nothing.
            chosen = {"period": period, "density": usual["density"]}
        yield Arrangement(rows.rows, layout, chosen)
