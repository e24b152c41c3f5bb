"""Trains and applies a Caffe net, as one more framework."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..base import Columns, Evidence, Input, Settings, Source
from ..learner import Learner
from ..meaning import Meaning
from ..pytorch import serving
from ..pytorch.collate import Batch, Collator
from ..pytorch.framework import Torch
from ..pytorch.learner import TorchLearner
from ..pytorch.watch import Watch
from . import rows
from .blueprint import TEST, TRAIN
from .layers.recurrent import LSTM
from .net import Net
from .outputs import Outputs
from .solver import Solver


class Caffe(Torch):
    """Its settings also have the solver's fields, as "solver_spec"."""

    READS = (".caffemodel",)
    EXPORTS = (".caffemodel", *Torch.EXPORTS)
    model: Net
    _collate: Feeder

    def __init__(self, settings: Settings, sources: Sequence[Source], threads: int, device: str) -> None:
        super().__init__(settings, sources, threads, device)
        self._collate = Feeder(self.model, self._device, sources, settings)
        self._outputs = Outputs(self.model)
        for layer in self.model.modules():
            if isinstance(layer, LSTM):
                layer.rows_apart = True

    @staticmethod
    def check(settings: Settings, model: Any) -> None:
        model.graphs[TRAIN].row_axes()
        Solver(model, settings["solver_spec"])

    @staticmethod
    def takes_sequences(model: Any) -> bool:
        return False  # the data layers fix every shape

    @staticmethod
    def has_own_figures(settings: Settings, model: Any) -> bool:
        return bool(model.graphs[TEST].accuracies)

    @staticmethod
    def start_from(module: Any, source: Any) -> None:
        from . import weights  # which needs protobuf, as executors do not

        weights.start_from(module, source)

    @staticmethod
    def export(module: Any, path: Path, inputs: Sequence[Input], columns: Sequence[str | None]) -> None:
        from . import weights

        if path.suffix == ".caffemodel":
            weights.save(module, path)
        else:
            serving.export(_Served(module, inputs, columns), path, inputs, _named(columns))

    @staticmethod
    def log_to_mlflow(module: Any, inputs: Sequence[Input], columns: Sequence[str | None]) -> None:
        serving.log_to_mlflow(_Served(module, inputs, columns), inputs, _named(columns))

    @torch.no_grad()
    def predict(self, columns: Columns) -> dict[str, NDArray[Any]]:
        """The scores come first, and then each blob that `output_col` names."""
        wanted = self._settings["output_col"]
        names = [name for name in (wanted if isinstance(wanted, list) else [wanted]) if name]
        found = self._outputs(self._collate.features(columns).named_inputs, [None, *names])
        return {name: x.float().cpu().numpy() for name, x in zip([self._outputs.main, *names], found, strict=True)}

    def _forward(self, columns: Columns) -> Any:
        return self._outputs(self._collate.features(columns).named_inputs, [None])

    def learner(self, meaning: Meaning, whole_labels: Sequence[bool]) -> Learner:
        return CaffeLearner(self.model, self._collate, self._settings, self._outputs.evidence())


class Feeder(Collator):
    """Its batches name all their blobs, the labels too, and have them as the data layers would before transforming."""

    def __init__(self, net: Net, device: torch.device, sources: Sequence[Source], settings: Settings) -> None:
        super().__init__(net, device, sources, settings)
        self._net, graph = net, net.graphs[TRAIN]
        self._labels = [source.name for source in sources if source.role == "label"]
        self._label_inputs = rows.inputs_for(self._labels, graph.labels, (), "label_col") if self._labels else []
        self._feature_inputs = (
            [] if self._decode_fn else rows.inputs_for(self._names, graph.features, graph.markers, "features_col")
        )

    def __call__(self, columns: Sequence[Any]) -> Batch:
        graph, count, size = self._net.graph, len(self._names), len(columns[0])
        if self._decode_fn:
            made = rows.decode(columns[:count], self._decode_fn, self._net.graphs[TRAIN])
            given = [(name, self._names[0], values) for name, values in made.items()]
        else:
            given = list(zip(self._feature_inputs, self._names, columns, strict=False))
        given += zip(self._label_inputs, self._labels, columns[count:], strict=False)
        blobs: dict[str, Any] = {name: rows.markers(graph.port(name), size) for name in graph.markers}
        for name, column, values in given:
            if name in graph.slots:
                with rows.naming(column):
                    blobs[name] = rows.blob(values, graph.port(name))
        return Batch((), {name: self._floats(blob) for name, blob in blobs.items()}, size=size)

    def _floats(self, blob: Tensor | list[Tensor]) -> Any:
        return list(map(self._floats, blob)) if isinstance(blob, list) else blob.to(self.device, self._dtype)

    def describe(self, columns: Sequence[Any]) -> list[Input]:
        graph = self._net.graphs[TEST]
        fed = [name for name in graph.features if name not in graph.markers or name in self._feature_inputs]
        return [Input(name, list(graph.port(name).row or ()), "float32") for name in fed]


class CaffeLearner(TorchLearner):
    def __init__(self, net: Net, feeder: Feeder, settings: Settings, evidence: Evidence) -> None:
        super().__init__(net, feeder, lambda _, batch: net.graph.loss(batch.named_inputs)[0], Watch(), settings)
        self._net, self._spec, self._evidence = net, settings["solver_spec"], evidence

    def _make_optimizers(self) -> Any:
        return Solver(self._net, self._spec)

    def step(self, parts: Sequence[Columns], progress: float, factor: float | None) -> Any:
        """The policy follows the job's progress, so it is the same for a slow worker, and for one that was retried."""
        if self._spec.max_iter:
            self._made.iteration = round(progress * self._spec.max_iter)
        return super().step(parts, progress, factor)

    def _evaluate(self, batch: Batch) -> dict[str, float]:
        loss, accuracies = self._net.graph.loss(batch.named_inputs)
        return {name: float(value) for name, value in (accuracies | {"loss": loss}).items()}

    def evidence(self) -> Evidence:
        return self._evidence


def _named(columns: Sequence[str | None]) -> list[str]:
    return [column for column in columns if column]


class _Served(torch.nn.Module):
    """Takes and returns rows first, whatever the net does."""

    def __init__(self, net: Net, inputs: Sequence[Input], columns: Sequence[str | None]) -> None:
        super().__init__()
        self.net, self._names = net, [given.name for given in inputs]
        self._outputs = functools.partial(Outputs(net), names=_named(columns))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        graph = self.net.graphs[TEST]
        given = {name: rows.markers(graph.port(name), inputs[0].shape[0]).float() for name in graph.markers}
        given |= {name: x.movedim(0, graph.port(name).row_axis) for name, x in zip(self._names, inputs, strict=True)}
        return tuple(self._outputs(given))
