"""KerasEstimator and KerasModel."""

from __future__ import annotations

from pathlib import Path
from typing import Any, cast

from ...core.summary import Summary
from ...frameworks.keras import weights
from ...frameworks.keras.collate import IN_ORDER
from ...frameworks.keras.framework import Keras
from ...frameworks.signature import Signature
from .estimator import TrainingEstimator
from .model import FittedModel


class KerasModel(FittedModel):
    """What `KerasEstimator.fit` returns. A saved one holds `model.keras`, which Keras itself can load."""

    __module__ = "sparsewire"  # a saved Pipeline finds its stages by this
    _FRAMEWORK = Keras
    _WEIGHTS = "model.keras"
    _in_order = True  # as a model of an earlier release was trained

    def __init__(self, module: Any, summary: Summary, signature: Signature) -> None:
        super().__init__(module, summary, signature)
        self._in_order = False

    @property
    def model(self) -> Any:
        """The trained keras.Model: `module`, by Keras's word for it."""
        return self.module

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {IN_ORDER: self._in_order}

    def _state(self) -> dict[str, Any]:
        return super()._state() | {IN_ORDER: self._in_order}

    @classmethod
    def _restore(cls, settings: dict[str, Any], state: dict[str, Any], weights: Path | None) -> FittedModel:
        stage = cast(KerasModel, super()._restore(settings, state, weights))
        stage._in_order = state.get(IN_ORDER, True)
        return stage

    def _save_weights(self, path: Path) -> None:
        weights.save(self.module, path)

    def _load_weights(self, path: Path) -> None:
        weights.load(self.module, path)


class KerasEstimator(TrainingEstimator[KerasModel]):
    """Trains the keras.Model that `model_fn` builds on a DataFrame, with Keras 3 on TensorFlow.

    ::

        estimator = KerasEstimator(model_fn=make_model, task="multiclass", learning_rate=0.003, epochs=5)
        fitted = estimator.fit(df)

    If `model_fn` compiles the model, that loss and that optimizer are used. `explainParams()` and docs/keras.md
    describe the rest.
    """

    __module__ = "sparsewire"
    _MODEL = KerasModel
