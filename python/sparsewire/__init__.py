"""Train neural networks on Spark DataFrames with a hundredth of the traffic.

`TorchEstimator`, `KerasEstimator` and `CaffeEstimator` fit a model to a DataFrame. `Job` and `Worker` wrap a training
loop of your own, with or without Spark. Importing this package needs NumPy alone; the rest is imported when it is
first used.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from . import _moved, frameworks  # noqa: F401  Importing them is what installs them.
from .core.errors import DataError, SparsewireError, StopFit, WorkerError
from .core.job import Job, Ticket
from .core.summary import Summary
from .core.worker import Worker

if TYPE_CHECKING:
    from . import caffe
    from .frameworks.keras.callback import KerasCallback
    from .frameworks.pytorch.collate import Batch
    from .frameworks.pytorch.embeddings import Embedding, EmbeddingBag
    from .spark.fit.callbacks import Callback
    from .spark.stages.caffe import CaffeEstimator, CaffeModel
    from .spark.stages.keras import KerasEstimator, KerasModel
    from .spark.stages.mlflow import MLflowCallback
    from .spark.stages.pipelines import load_pipeline
    from .spark.stages.pytorch import TorchEstimator, TorchModel
    from .spark.stages.top_k import top_k

__all__ = [
    "Batch",
    "CaffeEstimator",
    "CaffeModel",
    "Callback",
    "DataError",
    "Embedding",
    "EmbeddingBag",
    "Job",
    "KerasCallback",
    "KerasEstimator",
    "KerasModel",
    "MLflowCallback",
    "SparsewireError",
    "StopFit",
    "Summary",
    "Ticket",
    "TorchEstimator",
    "TorchModel",
    "Worker",
    "WorkerError",
    "caffe",
    "load_pipeline",
    "top_k",
]

#: The module of each name that needs more than NumPy, and the extras that install what it needs.
_LAZY = {
    "Callback": (".spark.fit.callbacks", "spark"),
    "load_pipeline": (".spark.stages.pipelines", "spark"),
    "MLflowCallback": (".spark.stages.mlflow", "spark,mlflow"),
    "Batch": (".frameworks.pytorch.collate", "spark,torch"),
    "Embedding": (".frameworks.pytorch.embeddings", "torch"),
    "EmbeddingBag": (".frameworks.pytorch.embeddings", "torch"),
    "top_k": (".spark.stages.top_k", "spark"),
    "TorchEstimator": (".spark.stages.pytorch", "spark,torch"),
    "TorchModel": (".spark.stages.pytorch", "spark,torch"),
    "KerasCallback": (".frameworks.keras.callback", "keras"),
    "KerasEstimator": (".spark.stages.keras", "spark,keras"),
    "KerasModel": (".spark.stages.keras", "spark,keras"),
    "CaffeEstimator": (".spark.stages.caffe", "spark,caffe"),
    "CaffeModel": (".spark.stages.caffe", "spark,caffe"),
    "caffe": (".caffe", "caffe"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, extras = _LAZY[name]
    try:
        found = importlib.import_module(module, __name__)
        return found if module == f".{name}" else getattr(found, name)
    except ModuleNotFoundError as error:
        message = f"sparsewire.{name} needs {error.name}: install Sparsewire with the extras [{extras}]"
        raise ModuleNotFoundError(message, name=error.name) from error
