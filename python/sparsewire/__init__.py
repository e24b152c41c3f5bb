"""Train neural networks on Spark DataFrames with a hundredth of the traffic.

`TorchEstimator` fits a model to a DataFrame. `Job` and `Worker` wrap a training loop of your own, with or without
Spark. Importing this package needs NumPy alone; PySpark and PyTorch are imported when first used.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import DataError, SparsewireError, WorkerError
from ._job import Job, Ticket
from ._summary import Summary
from ._worker import Worker

if TYPE_CHECKING:
    from .spark.batches import Batch
    from .spark.estimator import TorchEstimator
    from .spark.model import TorchModel

__all__ = [
    "Batch",
    "DataError",
    "Job",
    "SparsewireError",
    "Summary",
    "Ticket",
    "TorchEstimator",
    "TorchModel",
    "Worker",
    "WorkerError",
]

_LAZY = {"Batch": ".spark.batches", "TorchEstimator": ".spark.estimator", "TorchModel": ".spark.model"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(_LAZY[name], __name__), name)
    except ModuleNotFoundError as error:
        message = f"sparsewire.{name} needs {error.name}: install Sparsewire with its 'spark' extra"
        raise ModuleNotFoundError(message, name=error.name) from error
