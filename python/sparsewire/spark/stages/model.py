"""What the fitted models of all frameworks share."""

from __future__ import annotations

import dataclasses
import functools
import os
import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pyspark.ml import Model
from pyspark.sql import DataFrame, SparkSession

from ...core.errors import DataError
from ...core.summary import Summary
from ...frameworks.base import Framework
from ...frameworks.meaning import CLASSIFYING, Meaning
from ...frameworks.settings import Settings
from ...frameworks.signature import Input, Padding, Signature, Source
from ..cluster import functions, parcels
from ..cluster.session import session_of
from ..data import classes
from ..data.columns import listed, quoted
from ..data.labels import texts_of_output
from ..fit.reindexing import Numbering
from . import inference, predictions
from .params import ModelParams
from .persistence import Persistent


def label_column(prediction: str) -> str:
    """Names the column for the text of a predicted class."""
    return "predictedLabel" if prediction == "prediction" else f"{prediction}Label"


class FittedModel(Model, ModelParams, Persistent):
    """`transform` adds the model's output and a prediction. With ``on_bad_rows="skip"`` both are null for a bad row."""

    _FRAMEWORK: ClassVar[type[Framework]]
    #: The weights that executors have been sent, kept so that the next `transform` need not send them again.
    _parcel: parcels.Parcel | None = None

    def __init__(self, module: Any, summary: Summary, signature: Signature) -> None:
        super().__init__()
        #: The trained model, as its framework knows it.
        self.module = module
        #: What training did and what it cost.
        self.summary = summary
        #: The text of each class, if the labels were text.
        self.labels: Sequence[str] | None = texts.classes if (texts := texts_of_output(signature)) else None
        self._signature = signature
        self._numbering: Numbering = {}
        self._decode_fn: Any = None  # the one that the signature speaks of

    def _settings(self) -> Settings:
        return dataclasses.replace(super()._settings(), fitted=True)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        settings, signature = predictions.as_served(self._settings(), self._signature_for(dataset))
        if not inference.free_columns(dataset, settings):
            return dataset
        if settings.decode_fn is not self._decode_fn:
            signature = signature.changed(decodes_alike=False, decodes_at_random=False, mixes_rows=False)
        if signature.decodes_at_random:
            raise DataError(inference.RANDOM_DECODING)
        if signature.mixes_rows:
            raise DataError(
                "a row's output depends on the other rows of its batch, so it has no one prediction: look for a "
                "recurrent or attention layer without batch_first, a softmax over rows, or statistics of the batch"
            )
        framework, session = self._FRAMEWORK, session_of(dataset.sparkSession)
        self._parcel = parcels.send(session, functools.partial(framework.write_weights, self.module))
        scored = inference.transform(
            framework, self._parcel, dataset, settings, signature, text=framework.takes_text(self.module)
        )
        if not (self.labels and (prediction := settings.prediction_col) and signature.meaning.task in CLASSIFYING):
            return scored
        if (name := label_column(prediction)).lower() in map(str.lower, scored.columns):
            raise DataError(f'column "{name}" exists already: drop it, or set prediction_col to another name')
        return scored.withColumn(name, classes.named(quoted(prediction), self.labels, listed=signature.meaning.listed))

    def _signature_for(self, dataset: DataFrame) -> Signature:
        return self._signature

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes the model for serving without Spark or Sparsewire, in the format that the path's suffix names.

        The file takes batches of any size, and gives the outputs that `output_col` would hold. `path` is local, or
        has a scheme that Spark can write.
        """
        folder, _, name = os.fspath(path).rpartition("/")
        if (suffix := Path(name).suffix) not in self._FRAMEWORK.EXPORTS:
            raise ValueError(f"path must end in {' or '.join(self._FRAMEWORK.EXPORTS)}, got {os.fspath(path)!r}")
        remote = ":/" in folder
        if not remote:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        # Written aside first, so that a failure leaves an earlier file whole.
        with tempfile.TemporaryDirectory(dir=None if remote else Path(path).parent) as scratch:
            inputs = () if suffix == Path(self._WEIGHTS).suffix else self._traced_inputs()
            self._FRAMEWORK.export(self.module, Path(scratch, name), inputs, self._outputs())
            for file in Path(scratch).iterdir():  # a large ONNX model has its weights beside it
                if remote:
                    session_of(SparkSession.active()).upload(file, folder)
                else:
                    file.replace(Path(path).with_name(file.name))

    def _log_to_mlflow(self) -> None:
        self._FRAMEWORK.log_to_mlflow(self.module, self._traced_inputs(), self._outputs())

    def _traced_inputs(self) -> Sequence[Input]:
        if not self._signature.inputs:
            raise ValueError(
                "this model has no record of its inputs, since an earlier release fitted it or it cannot be called on "
                "its features: fit one with init_from set to it, or give `module` to the framework's own exporter"
            )
        return self._signature.inputs

    def _outputs(self) -> list[Any]:
        return listed(self._settings().output_col) or ["output"]

    def _state(self) -> dict[str, Any]:
        return {
            "summary": dataclasses.asdict(self.summary),
            "signature": dataclasses.asdict(self._signature),
            "own_decode_fn": self._settings().decode_fn is self._decode_fn,
            "labels": self.labels,
            "numbering": self._numbering,
        }

    @abstractmethod
    def _load_weights(self, path: Path) -> None: ...

    @classmethod
    def _restore(cls, settings: dict[str, Any], state: dict[str, Any], weights: Path | None) -> FittedModel:
        assert weights is not None
        signature = _read_signature(state)
        module = functions.build(cls._FRAMEWORK, settings["model_fn"], signature.seed)
        stage = cls(module, Summary._from_dict(state["summary"]), signature)
        stage.labels, stage._numbering = state.get("labels"), state.get("numbering", {})
        stage._decode_fn = settings.get("decode_fn") if state.get("own_decode_fn") else None
        stage._load_weights(weights)
        return stage


def _read_signature(state: Mapping[str, Any]) -> Signature:
    """Format 1 has a part of a signature, or only the shapes. Tasks find out the rest from their first rows."""
    if "signature" in state:
        return Signature.from_dict(state["signature"])
    shapes, paddings = state["shapes"], [given and Padding(**given) for given in state.get("paddings", [])]
    count = len(shapes or paddings)
    pairs = zip(shapes or [None] * count, paddings or [None] * count, strict=True)
    sources = [Source("", "feature", shape=shape, padding=padding) for shape, padding in pairs]
    inputs = [Input(**given) for given in state.get("inputs", [])]
    return Signature(sources, meaning=Meaning(**state.get("meaning", {})), inputs=inputs or (), settled=False)
