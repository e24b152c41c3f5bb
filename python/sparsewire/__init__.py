"""Train neural networks on Spark DataFrames with a hundredth of the traffic.

`TorchEstimator` and `KerasEstimator` fit a model to a DataFrame. `Job` and `Worker` wrap a training loop of your own,
with or without Spark. Importing this package needs NumPy alone; the rest is imported when it is first used.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import DataError, SparsewireError, WorkerError
from ._job import Job, Ticket
from ._summary import Summary
from ._worker import Worker

if TYPE_CHECKING:
    from ._keras import KerasCallback
    from .spark.callbacks import Callback
    from .spark.pytorch.collate import Batch
    from .spark.pytorch.stages import TorchEstimator, TorchModel
    from .spark.tfkeras.stages import KerasEstimator, KerasModel

__all__ = [
    "Batch",
    "Callback",
    "DataError",
    "Job",
    "KerasCallback",
    "KerasEstimator",
    "KerasModel",
    "SparsewireError",
    "Summary",
    "Ticket",
    "TorchEstimator",
    "TorchModel",
    "Worker",
    "WorkerError",
]

#: The module of each name that needs more than NumPy, and the extras that install what it needs.
_LAZY = {
    "Callback": (".spark.callbacks", "spark"),
    "Batch": (".spark.pytorch.collate", "spark,torch"),
    "TorchEstimator": (".spark.pytorch.stages", "spark,torch"),
    "TorchModel": (".spark.pytorch.stages", "spark,torch"),
    "KerasCallback": ("._keras", "keras"),
    "KerasEstimator": (".spark.tfkeras.stages", "spark,keras"),
    "KerasModel": (".spark.tfkeras.stages", "spark,keras"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, extras = _LAZY[name]
    try:
        return getattr(importlib.import_module(module, __name__), name)
    except ModuleNotFoundError as error:
        message = f"sparsewire.{name} needs {error.name}: install Sparsewire with the extras [{extras}]"
        raise ModuleNotFoundError(message, name=error.name) from error
