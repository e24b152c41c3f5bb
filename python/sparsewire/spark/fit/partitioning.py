"""Computes a fit's rows, and shares them out among its workers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

from ...core.errors import DataError
from ...core.messages import Checked
from ...frameworks.base import Source
from ...frameworks.settings import Settings
from ..cluster.session import Session
from ..data import census, partitions, persisting, selection
from . import sizing


@dataclass(frozen=True)
class Arrangement:
    #: All rows with their validation mark, which may be read any number of times without running the query again.
    rows: DataFrame
    layout: partitions.Layout
    #: The user's, unless the amount of work asks for others.
    period: int | None
    density: float | None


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
    """Gives each worker a partition, and settles the period. `usual` has the rule's own period and density.

    Leaving it raises if the held-out rows are no longer those that they were at first.
    """
    workers, shuffle, validated = settings.num_workers, settings.shuffle, selection.HELD_OUT in df.columns
    most = workers or min(slots or sizing.MOST_WORKERS, sizing.MOST_WORKERS)
    # Spark merges partitions anew for each query, by where they lie. So they are merged before they are kept.
    with persisting.computed_once(df.coalesce(most)) as rows:
        compared = selection.targets(sources) if most > 1 and shuffle is not True else None
        found = census.take(rows, compared) if most > 1 or validated else []
        batch_size = settings.batch_size * settings.accumulate
        steps = sum(part.training for part in found) * settings.epochs / batch_size
        if workers is None and not settings.steps and sizing.most_workers(steps) < most:
            most = sizing.most_workers(steps)
            say(f"using at most {most} of the task slots, because the whole fit is only {steps:.0f} steps")
        layout = partitions.arrange(
            rows, found, sources, most, shuffle, lambda: workers is not None or session.partitions_by_size(df)
        )
        if layout.remark:
            say(layout.remark)
        steps = settings.steps * layout.workers if settings.steps else steps
        period, density = settings.period, settings.density
        choose_period = period is None and settings.bandwidth is None
        if choose_period and (shorter := sizing.shorter_period(steps, layout.workers, usual["period"])):
            # A short period would otherwise lower the density, and then gain nothing.
            period, density = shorter, usual["density"]
        yield Arrangement(rows, layout, period, density)
        if validated and census.validation_rows(census.take(rows)) != census.validation_rows(found):
            raise DataError(
                "the DataFrame is not deterministic: Spark lost some of its rows during the fit, and held out other "
                "rows when it computed them again, so the model may have trained on validation rows; "
                "write the DataFrame to storage, and fit on what is read from there"
            )
