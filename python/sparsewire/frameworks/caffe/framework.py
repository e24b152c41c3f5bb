"""Trains and applies a Caffe net, as one more framework."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..base import Columns, Evidence, Facts, Input, Moved
from ..decoding import DecodeFn
from ..learner import Learner
from ..meaning import Form
from ..pytorch import serving
from ..pytorch.collate import Batch, Collator
from ..pytorch.framework import Torch
from ..pytorch.learner import TorchLearner
from ..pytorch.loss_watch import Watch
from ..pytorch.terms import Term, Terms
from ..settings import Settings
from ..signature import Signature
from . import rows
from .blueprint import TEST, TRAIN
from .layers.base import Layer
from .layers.dense import BatchNorm
from .layers.recurrent import LSTM
from .net import Net
from .outputs import Outputs
from .solver import Solver


class Caffe(Torch):
    READS = (".caffemodel",)
    EXPORTS = (".caffemodel", *Torch.EXPORTS)
    model: Net
    _collate: Feeder

    def __init__(self, settings: Settings, signature: Signature, threads: int | None, device: str) -> None:
        super().__init__(settings, signature, threads, device)
        self._outputs = Outputs(self.model)
        for layer in self.model.modules():
            if isinstance(layer, LSTM):
                layer.rows_apart = True

    def _collator(self, signature: Signature) -> Feeder:
        return Feeder(self.model, self._device, signature, self._settings)

    @staticmethod
    def check(settings: Settings, model: Any) -> None:
        model.graphs[TRAIN].row_axes()
        Solver(model, settings.solver_spec)

    @staticmethod
    def takes_sequences(model: Any) -> bool:
        return False  # the data layers fix every shape

    @staticmethod
    def has_own_figures(settings: Settings, model: Any) -> bool:
        return bool(model.graphs[TEST].accuracies)

    @staticmethod
    def start_from(module: Any, source: Any, moved: Moved) -> None:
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
        wanted = self._settings.output_col
        names = [name for name in (wanted if isinstance(wanted, list) else [wanted]) if name]
        found = self._outputs(self._collate.features(columns).named_inputs, [None, *names])
        return {name: x.float().cpu().numpy() for name, x in zip([self._outputs.main, *names], found, strict=True)}

    @torch.no_grad()
    def predict_by(self, model: Any, columns: Columns) -> NDArray[Any]:
        with _rows_apart(model):
            return Outputs(model)(self._collate.features(columns).named_inputs, [None])[0].float().numpy()

    def _forward(self, columns: Columns) -> Any:
        return self._outputs(self._collate.features(columns).named_inputs, [None])

    @staticmethod
    def statistics(module: Any) -> dict[str, NDArray[Any]]:
        sums = {name: layer.tensors() for name, layer in _batch_norms(module).items()}
        return {name: (torch.stack(s[:2]) / s[2].clamp_min(1e-30)).double().cpu().numpy() for name, s in sums.items()}

    @staticmethod
    @torch.no_grad()
    def set_statistics(module: Any, values: Mapping[str, NDArray[Any]]) -> None:
        for name, (mean, variance) in values.items():
            means, variances, weight = _batch_norms(module)[name].tensors()
            means.copy_(torch.as_tensor(mean) * weight)
            variances.copy_(torch.as_tensor(variance) * weight)

    @torch.no_grad()
    def batch_statistics(self, columns: Columns, names: Collection[str]) -> dict[str, NDArray[Any]]:
        for name in names:
            for total in _batch_norms(self.model)[name].tensors():
                total.zero_()
        with self._mode(training=True):
            self.model.graph.loss(self._collate(columns).named_inputs)
        return {name: values for name, values in self.statistics(self.model).items() if name in names}

    def decoder(self) -> DecodeFn | None:
        if not any(source.decoded for source in self.signature.of("feature")):
            return None
        return lambda *features: tuple(self._collate(features).named_inputs.values())

    def learner(self, sample: Columns) -> Learner:
        return CaffeLearner(self.model, self._collate, self._settings)

    def trace(self, features: Columns) -> None:
        """The layers check their own ids."""

    def form(self, columns: Columns, *, training: bool) -> Form | None:
        return super().form(columns, training=False)  # the loss is the net's own, so only the scores matter

    def try_loss(self, batches: Sequence[Columns], facts: Facts | None) -> Evidence:
        """Caffe's losses over classes all take logits."""
        loss = (graph := self.model.graphs[TEST]).main_loss
        if loss is None or not self._outputs.predicts:
            return Evidence()
        task = "multilabel" if loss.TASK == "binary" and self.signature.meaning.width > 1 else loss.TASK
        return Evidence(task, "logits", ignored_label=graph.losses[0].spec.loss_param.given.get("ignore_label"))

    def check_accumulation(self, whole: Columns, parts: Sequence[Columns]) -> None:
        """`iter_size` means what it does in Caffe."""


class Feeder(Collator):
    """Its batches name all their blobs, the labels too, and have them as the data layers would before transforming."""

    def __init__(self, net: Net, device: torch.device, signature: Signature, settings: Settings) -> None:
        super().__init__(net, device, signature, settings)
        self._net, graph = net, net.graphs[TRAIN]
        self._labels = [source.name for source in signature.of("label")]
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
        return list(map(self._floats, blob)) if isinstance(blob, list) else blob.to(self.device, self.dtype)

    def describe(self, columns: Sequence[Any]) -> list[Input]:
        graph = self._net.graphs[TEST]
        fed = [name for name in graph.features if name not in graph.markers or name in self._feature_inputs]
        return [Input(name, list(graph.port(name).row or ()), "float32") for name in fed]


class CaffeLearner(TorchLearner):
    def __init__(self, net: Net, feeder: Feeder, settings: Settings) -> None:
        super().__init__(net, feeder, None, Watch(), settings)
        self._net, self._spec = net, settings.solver_spec

    def _make_optimizers(self) -> Any:
        return Solver(self._net, self._spec)

    def step(self, parts: Sequence[Columns], progress: float, factor: float | None) -> Any:
        """The policy follows the job's progress, so it is the same for a slow worker, and for one that was retried."""
        if self._spec.max_iter:
            self._made.iteration = round(progress * self._spec.max_iter)
        return super().step(parts, progress, factor)

    def _backward(self, parts: Sequence[Columns]) -> Tensor:
        """Each of `iter_size` batches counts by its rows, whatever labels it ignores, as in Caffe."""
        size, losses = sum(len(part[0]) for part in parts), []
        for batch in map(self._collate, parts):
            (loss := self._net.graph.loss(batch.named_inputs)[0] * (batch.size / size)).backward()
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def _evaluate(self, batch: Batch) -> dict[str, list[Term]]:
        with Terms() as terms:
            loss, accuracies = self._net.graph.loss(batch.named_inputs)
        return {name: terms.of(value) for name, value in (accuracies | {"loss": loss}).items()}


def _batch_norms(net: Net) -> dict[str, Layer]:
    return {layer.spec.name: layer for layer in net.weighted() if isinstance(layer, BatchNorm)}


@contextlib.contextmanager
def _rows_apart(net: Net) -> Iterator[None]:
    layers = {layer: layer.rows_apart for layer in net.modules() if isinstance(layer, LSTM)}
    try:
        for layer in layers:
            layer.rows_apart = True
        yield
    finally:
        for layer, was in layers.items():
            layer.rows_apart = was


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
