"""Applies an object of TorchMetrics' to all validation rows, with their weights."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_BITS = 24  # of a weight


def own_metric(metric: Any, threshold: float | None, *, weighted: bool) -> Callable[..., Any] | None:
    if not isinstance(metric, torch.nn.Module):
        return None
    metric = copy.deepcopy(metric)
    if threshold is not None and getattr(metric, "threshold", None) == 0.5:
        metric.threshold = threshold
    joins = [getattr(join, "__name__", "") for join in getattr(metric, "_reductions", {}).values()]
    if weighted and set(joins) != {"dim_zero_sum"}:
        raise ValueError(
            f"the metric {type(metric).__name__} cannot honour weight_col, since it is not made of sums over rows: "
            'use a built-in one, such as "auc", or a function that takes sample_weight'
        )
    return functools.partial(_value, metric)


def _value(metric: Any, label: NDArray[Any], score: NDArray[Any], weight: NDArray[Any] | None) -> Any:
    scores, labels = torch.from_numpy(score).float(), torch.from_numpy(label)
    if weight is None:
        return metric(scores, labels)
    # It takes no weights. But a weight is a sum of powers of two, and each power's rows can be counted alone.
    unit = float(weight.max()) / ((1 << _BITS) - 1) or 1.0
    steps, totals = np.rint(weight / unit).astype(np.int64), dict.fromkeys(metric._reductions, 0.0)
    for bit in range(_BITS):
        if (rows := torch.from_numpy((steps >> bit) & 1 == 1)).any():
            metric.reset()
            metric.update(scores[rows], labels[rows])
            totals = {name: total + getattr(metric, name).double() * (unit * 2**bit) for name, total in totals.items()}
    scale = len(weight) / (float(weight.sum()) or 1)  # some metrics look at the number of rows
    for name, total in totals.items():
        setattr(metric, name, torch.as_tensor(total * scale))
    return metric.compute()
