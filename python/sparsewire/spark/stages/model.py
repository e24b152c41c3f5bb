"""What the models of all frameworks share."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import pickle
import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

from pyspark.ml import Model
from pyspark.sql import DataFrame, SparkSession

from ...core.errors import DataError
from ...core.summary import Summary
from ...frameworks.base import Framework
from ...frameworks.meaning import CLASSIFYING, Meaning
from ...frameworks.settings import Settings
from ...frameworks.signature import Input, Padding, Signature, Source
from ..cluster import functions, shipping
from ..cluster.session import session_of
from ..cluster.tasks import Tasks
from ..data import classes, columns
from ..data.columns import listed, quoted
from ..data.labels import texts_of_output
from ..fit.delivery import Delivery
from ..fit.model_spec import ModelSpec
from . import inference, predictions, unfitted
from .params import ModelParams
from .persistence import Persistent
from .predictor import RANDOM_DECODING

Self = TypeVar("Self", bound="FittedModel")
#: In a saved model: a pickled `model_fn` that needs no hub and no file.
_OUTLINE = "outline.pickle"


def label_column(prediction: str) -> str:
    """Names the column for the text of a predicted class."""
    return "predictedLabel" if prediction == "prediction" else f"{prediction}Label"


class FittedModel(Model, ModelParams, Persistent):
    """`transform` adds the model's output and a prediction. With ``on_bad_rows="skip"`` both are null for a bad row.

    One that is constructed, and not fitted, runs the model as `model_fn` builds it.
    """

    _FRAMEWORK: ClassVar[type[Framework]]
    #: What training did and what it cost. None for a model without a fit.
    summary: Any = None
    #: The text of each class, if the labels were text.
    labels: Sequence[str] | None = None
    _signature = Signature([])
    _numbering: Mapping[str, Any] = MappingProxyType({})
    #: The functions that the signature speaks of, and without a fit the one that built the module.
    _decode_fn: Any = None
    _predict_fn: Any = None
    _model_fn: Any = None
    _module: Any = None
    #: What executors have of the model, kept so that the next `transform` need not send it again.
    _delivery: Delivery | None = None

    @classmethod
    def _of(cls: type[Self], module: Any, summary: Summary | None, signature: Signature) -> Self:
        stage = cls()
        stage._module, stage.summary, stage._signature = module, summary, signature
        stage.labels = texts.classes if (texts := texts_of_output(signature)) else None
        if summary is not None:  # it has all its settings, but for those that came after it was saved
            stage._defaultParamMap.clear()
        return stage

    @property
    def module(self) -> Any:
        """The model, as its framework knows it."""
        if self.summary is None and (model_fn := self._settings().model_fn) is not self._model_fn:
            own = functions.unpack(functions.pack({"model_fn": model_fn}))["model_fn"]  # as the executors get it
            self._module, self._model_fn = functions.build(self._FRAMEWORK, own, 0, to_train=False), model_fn
        return self._module

    @module.setter
    def module(self, module: Any) -> None:
        self._module, self._model_fn = module, self._settings().model_fn

    def _settings(self) -> Settings:
        return dataclasses.replace(super()._settings(), fitted=True, unfitted=self.summary is None or None)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        framework, module, settings = self._FRAMEWORK, self.module, self._settings()
        features = columns.resolve_features(dataset, settings, text=framework.takes_text(module))
        if not settings.unfitted:  # whatever needs no task is refused first
            self._served(dataset)
        session = session_of(dataset.sparkSession)
        tasks = Tasks(session, shipping.prepare(session, framework.PACKAGES))
        spec = ModelSpec.of(framework, settings, self._signature)
        if self._delivery is None or not self._delivery.serves(tasks, spec):
            self._delivery = Delivery(tasks, spec, module, shipping.MOST_SECONDS)
        spec, weights = self._delivery.with_tables(spec, module), self._delivery.in_use
        if settings.unfitted:
            signature = unfitted.settle(
                tasks, self._delivery.as_built(spec), module, dataset, features, shipping.MOST_SECONDS
            )
            self._signature = signature.changed(returned=self._signature_now().returned)
            self._decode_fn = settings.decode_fn
        settings, signature = self._served(dataset)
        served = functions.pack({"prediction_col": settings.prediction_col})
        spec = dataclasses.replace(spec, settings=spec.settings | served, signature=signature)
        run = inference.Inference(tasks, spec, dataset, features)
        if settings.predict_fn is not None and not signature.returned:
            signature = signature.changed(returned=run.try_predict_fn(shipping.MOST_SECONDS))
            self._signature, self._predict_fn = (
                self._signature.changed(returned=signature.returned),
                settings.predict_fn,
            )
        if not (added := inference.to_add(settings, signature)):
            return dataset
        return self._with_labels(run.transform(added, weights), settings, signature)

    def _served(self, dataset: DataFrame) -> tuple[Settings, Signature]:
        """Returns what `transform` goes by, or refuses it."""
        settings, signature = predictions.as_served(self._settings(), self._signature_for(dataset))
        inference.check_free(dataset, added := inference.to_add(settings, signature))
        if settings.decode_fn is not self._decode_fn:
            signature = signature.changed(decodes_alike=False, decodes_at_random=False, mixes_rows=False)
        if signature.decodes_at_random and (added or settings.predict_fn):
            raise DataError(RANDOM_DECODING)
        if signature.mixes_rows and added and settings.predict_fn is None:
            raise DataError(
                "a row's output depends on the other rows of its batch, so it has no one prediction: look for a "
                "recurrent or attention layer without batch_first, a softmax over rows, or statistics of the batch"
            )
        return settings, signature

    def _with_labels(self, scored: DataFrame, settings: Settings, signature: Signature) -> DataFrame:
        if not (self.labels and (prediction := settings.prediction_col) and signature.meaning.task in CLASSIFYING):
            return scored
        if (name := label_column(prediction)).lower() in map(str.lower, scored.columns):
            raise DataError(f'column "{name}" exists already: drop it, or set prediction_col to another name')
        return scored.withColumn(name, classes.named(quoted(prediction), self.labels, listed=signature.meaning.listed))

    def _signature_now(self) -> Signature:
        """Leaves out the columns of a `predict_fn` that has been replaced."""
        own = self._settings().predict_fn is self._predict_fn
        return self._signature if own else self._signature.changed(returned=())

    def _signature_for(self, dataset: DataFrame) -> Signature:
        return self._signature_now()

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
                "this model has no record of its inputs, since an earlier release fitted it, it has transformed no "
                "rows or it cannot be called on its features: give `module` to the framework's own exporter"
            )
        return self._signature.inputs

    def _outputs(self) -> list[Any]:
        return listed(self._settings().output_col) or ["output"]

    def _state(self) -> dict[str, Any]:
        return {
            "summary": self.summary and dataclasses.asdict(self.summary),
            "signature": dataclasses.asdict(self._signature_now()),
            "own_decode_fn": self._settings().decode_fn is self._decode_fn,
            "labels": self.labels,
            "numbering": dict(self._numbering),
        }

    def _save_files(self, weights: Path) -> None:
        self._save_weights(weights)
        with contextlib.suppress(Exception):  # any part of a model may refuse to be pickled
            weights.with_name(_OUTLINE).write_bytes(functions.pack_outline(self._FRAMEWORK, self.module))

    @abstractmethod
    def _save_weights(self, path: Path) -> None: ...

    @staticmethod
    @abstractmethod
    def _load_weights(module: Any, path: Path, /) -> None: ...

    @classmethod
    def _restore(cls, settings: dict[str, Any], state: dict[str, Any], weights: Path | None) -> FittedModel:
        assert weights is not None
        signature, summary = _read_signature(state), state["summary"] and Summary._from_dict(state["summary"])
        build = functools.partial(functions.build, cls._FRAMEWORK, seed=signature.seed, to_train=summary is not None)
        try:
            module = build(settings["model_fn"])
        except Exception:  # its hub or its file may be out of reach
            if not (outline := weights.with_name(_OUTLINE)).exists():
                raise
            module = build(pickle.loads(outline.read_bytes()))
        cls._load_weights(module, weights)
        stage = cls._of(module, summary, signature)
        stage.labels, stage._numbering = state.get("labels"), state.get("numbering", {})
        stage._decode_fn = settings.get("decode_fn") if state.get("own_decode_fn") else None
        stage._model_fn, stage._predict_fn = settings["model_fn"], settings.get("predict_fn")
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
