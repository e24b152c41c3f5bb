"""TorchEstimator and TorchModel."""

from __future__ import annotations

from pathlib import Path

import torch

from ...frameworks.pytorch import weights
from ...frameworks.pytorch.framework import Torch
from .estimator import TrainingEstimator
from .model import FittedModel
from .params import FunctionParams


class TorchModel(FittedModel):
    """What `TorchEstimator.fit` returns. `module` is the trained torch.nn.Module, in evaluation mode."""

    __module__ = "sparsewire"  # a saved Pipeline finds its stages by this
    _FRAMEWORK = Torch
    _WEIGHTS = weights.WEIGHTS
    module: torch.nn.Module

    def _save_weights(self, path: Path) -> None:
        weights.save(self.module, path)

    def _load_weights(self, path: Path) -> None:
        weights.load(self.module, path)


class TorchEstimator(TrainingEstimator[TorchModel], FunctionParams):
    """Trains the torch.nn.Module that `model_fn` builds on a DataFrame.

    ::

        estimator = TorchEstimator(model_fn=make_model, task="multiclass", learning_rate=0.003, epochs=5)
        fitted = estimator.fit(df)

    `explainParams()` and docs/python.md describe the settings and the errors.
    """

    __module__ = "sparsewire"
    _MODEL = TorchModel
