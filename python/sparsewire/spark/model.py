"""The fitted model: applies a PyTorch module to a DataFrame."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from .._errors import DataError
from .._summary import Summary
from . import columns, functions, inference
from .params import StageParams
from .persistence import Persistent


class TorchModel(Model, StageParams, Persistent):
    """What `TorchEstimator.fit` returns.

    `transform` adds the module's output and a prediction. With ``on_bad_rows="skip"`` both are null for a bad row.
    """

    def __init__(self, module: torch.nn.Module, summary: Summary, shapes: list[list[int]] | None = None) -> None:
        super().__init__()
        #: The trained torch.nn.Module, in evaluation mode.
        self.module = module
        #: What training did and what it cost.
        self.summary = summary
        self._shapes = shapes  # of a row of each input column in training

    def _transform(self, dataset: DataFrame) -> DataFrame:
        settings = self._settings()
        derive = {"output_col": lambda output: output, "prediction_col": _prediction, "probability_col": _probability}
        added = {settings[setting]: f for setting, f in derive.items() if settings[setting] is not None}
        taken = {name.lower() for name in dataset.columns}
        for setting in derive:
            if settings[setting] is not None and settings[setting].lower() in taken:
                raise DataError(
                    f'column "{settings[setting]}" exists already: drop it, or set {setting} to another name'
                )
        output = inference.output(self.module, dataset, settings, self._shapes)
        scratch = f"{self.uid}_output"
        outputs = [f(columns.quoted(scratch)).alias(name) for name, f in added.items()]
        return dataset.withColumn(scratch, output).select("*", *outputs).drop(scratch)

    def _state(self) -> dict[str, Any]:
        return {"summary": dataclasses.asdict(self.summary), "shapes": self._shapes}

    def _save_weights(self, path: Path) -> None:
        safetensors.torch.save_model(self.module, str(path))

    @classmethod
    def _restore(cls, settings: dict[str, Any], state: dict[str, Any], weights: Path | None) -> TorchModel:
        module = functions.build_module(settings["model_fn"], 0)
        safetensors.torch.load_model(module, str(weights))
        return cls(module.eval(), Summary._from_dict(state["summary"]), state["shapes"])


def _prediction(output: Column) -> Column:
    argmax = F.array_position(output, F.array_max(output)) - 1
    return F.when(F.size(output) == 1, output[0].cast("double")).otherwise(argmax.cast("double"))


def _probability(output: Column) -> Column:
    """A single output is the logit of the second of two classes."""
    logits = F.when(F.size(output) == 1, F.array(F.lit(0.0).cast("float"), output[0])).otherwise(output)
    top = F.array_max(logits)
    powers = F.transform(logits, lambda logit: F.exp(logit - top))
    softmax = F.aggregate(
        powers, F.lit(0.0), lambda total, p: total + p, lambda total: F.transform(powers, lambda p: p / total)
    )
    return F.when(output.isNotNull(), array_to_vector(softmax))
