"""KerasEstimator and KerasModel."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any, cast

from ...frameworks.keras import weights
from ...frameworks.keras.framework import Keras
from ...frameworks.settings import Settings
from .estimator import TrainingEstimator
from .model import FittedModel
from .params import FunctionParams


class KerasModel(FittedModel):
    """What `KerasEstimator.fit` returns, or a Transformer without a fit, as in ``KerasModel(model_fn=make_model)``.

    A saved one holds `model.keras`, which Keras itself can load.
    """

    __module__ = "sparsewire"  # a saved Pipeline finds its stages by this
    _FRAMEWORK = Keras
    _WEIGHTS = "model.keras"
    _load_weights = staticmethod(weights.load)
    _in_order = False

    @property
    def model(self) -> Any:
        """The trained keras.Model: `module`, by Keras's word for it."""
        return self.module

    def _settings(self) -> Settings:
        return dataclasses.replace(super()._settings(), inputs_in_order=self._in_order)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"inputs_in_order": self._in_order}

    @classmethod
    def _restore(cls, settings: dict[str, Any], state: dict[str, Any], weights: Path | None) -> FittedModel:
        stage = cast(KerasModel, super()._restore(settings, state, weights))
        stage._in_order = state.get("inputs_in_order", True)  # a stage without the entry was trained so
        return stage

    def _save_weights(self, path: Path) -> None:
        weights.save(self.module, path)


class KerasEstimator(TrainingEstimator[KerasModel], FunctionParams):
    """Trains the keras.Model that `model_fn` builds on a DataFrame, with Keras 3 on TensorFlow.

    ::

        estimator = KerasEstimator(model_fn=make_model, task="multiclass", learning_rate=0.003, epochs=5)
        fitted = estimator.fit(df)

    If `model_fn` compiles the model, that loss and that optimizer are used. `explainParams()` and docs/keras.md
    describe the rest.
    """

    __module__ = "sparsewire"
    _MODEL = KerasModel
