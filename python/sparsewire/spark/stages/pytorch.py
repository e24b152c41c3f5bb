"""TorchEstimator and TorchModel."""

from __future__ import annotations

from pathlib import Path

import torch
from pyspark.sql import DataFrame, SparkSession

from ...core.summary import Summary
from ...frameworks.pytorch import precision, pretrained, weights
from ...frameworks.pytorch.framework import Torch
from ...frameworks.signature import Signature
from . import table_frames
from .estimator import TrainingEstimator
from .model import FittedModel
from .params import FunctionParams


class TorchModel(FittedModel):
    """What `TorchEstimator.fit` returns, or a Transformer without a fit. `module` is in evaluation mode.

    ::

        embedded = TorchModel(model_fn=make_model, decode_fn=tokenize, features_col="text").transform(df)
    """

    __module__ = "sparsewire"  # a saved Pipeline finds its stages by this
    _FRAMEWORK = Torch
    _WEIGHTS = weights.WEIGHTS
    _load_weights = staticmethod(weights.load)

    @classmethod
    def _of(cls, module: torch.nn.Module, summary: Summary | None, signature: Signature) -> TorchModel:
        precision.restore(module)
        pretrained.save_heads_too(module)
        return super()._of(module, summary, signature)

    def table(self, name: str) -> DataFrame:
        """Returns the rows of an `sw.Embedding` or `sw.EmbeddingBag`, as the columns `id` and `vector`.

        `name` is the layer's, as in `module.named_modules()`. `id` is a string if any id was, and else a long.
        """
        if name not in (tables := Torch.keyed(self.module)):
            raise ValueError(f"the model has no sw.Embedding or sw.EmbeddingBag named {name!r}; it has {list(tables)}")
        return table_frames.of(SparkSession.active(), tables[name].file())

    def _save_weights(self, path: Path) -> None:
        weights.save(self.module, path)


class TorchEstimator(TrainingEstimator[TorchModel], FunctionParams):
    """Trains the torch.nn.Module that `model_fn` builds on a DataFrame.

    ::

        estimator = TorchEstimator(model_fn=make_model, task="multiclass", learning_rate=0.003, epochs=5)
        fitted = estimator.fit(df)

    `explainParams()` and docs/python.md describe the settings and the errors.
    """

    __module__ = "sparsewire"
    _MODEL = TorchModel
