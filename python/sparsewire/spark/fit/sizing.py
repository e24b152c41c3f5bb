"""Chooses the workers and the period from the amount of work.

Workers share out the steps of one plain loop, so each takes fewer, and the model is only as trained as that. With
little work it is better to use fewer of them, and to exchange more often.
"""

from __future__ import annotations

MOST_WORKERS = 16
#: The steps that there must be for each worker, unless `num_workers` is set.
STEPS_EACH = 1000
#: The exchanges that each worker makes at least, unless `period` is set.
EXCHANGES = 8
_SHORTEST_PERIOD = 4  # shorter ones gave worse models at high learning rates


def most_workers(steps: float) -> int:
    return max(1, min(MOST_WORKERS, int(steps // STEPS_EACH)))


def shorter_period(steps: float, workers: int, period: int) -> int | None:
    """None is the rule's own `period`. One worker has nobody to hear from, so it needs no other."""
    fitting = max(_SHORTEST_PERIOD, int(steps / workers // EXCHANGES))
    return fitting if workers > 1 and fitting < period else None
