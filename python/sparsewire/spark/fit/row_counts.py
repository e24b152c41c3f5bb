"""Checks what the workers report of their rows."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence

from ...core.errors import DataError
from ...core.summary import Summary
from ...frameworks.base import Source
from ...frameworks.settings import Settings
from .task_model import Counts


def no_rows(sources: Sequence[Source]) -> str:
    names = ", ".join(f'"{source.name}"' for source in sources if source.name)
    return f"there are no rows of {names} to train on"


def conclude(summary: Summary, counts: Sequence[Counts], sources: Sequence[Source], settings: Settings) -> Summary:
    """Raises if there was nothing to train on, and warns of a setting that had no effect."""
    held_out, skipped = sum(c.validation for c in counts), sum(c.skipped for c in counts)
    if not any(c.training for c in counts):
        raise DataError(f"{no_rows(sources)}: {skipped} were bad and {held_out} are for validation")
    if settings.validation is not None and not held_out:
        _warn(f"validation={settings.validation!r} selected no rows, so nothing was validated")
    elif settings.monitor and not summary.best_epoch and summary.history and summary.exchanges:
        _warn(f'monitor is "{settings.monitor}", which had no value in any epoch, so the last model is returned')
    return dataclasses.replace(summary, skipped_rows=skipped)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
