"""Puts weights back within their constraints. A mean of workers' weights, or a pruned one, can lie outside."""

from __future__ import annotations

from typing import Any

import numpy as np


def enforce(variable: Any) -> None:
    """Leaves out a constraint that only pulls part of the way, since that belongs to the optimizer's steps."""
    if variable.constraint is None or not variable.trainable:
        return
    once = variable.constraint(variable)
    twice = variable.constraint(once)
    if np.allclose(np.asarray(once, np.float64), np.asarray(twice, np.float64), rtol=1e-5, atol=1e-7):
        variable.assign(once)
