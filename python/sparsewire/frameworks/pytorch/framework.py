"""Builds and applies a torch.nn.Module, and chooses how it is trained."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_map_only

from ...core.extra_state import undisturbed
from .. import ids
from ..base import Columns, Evidence, Facts, Framework, Input
from ..decoding import DecodeFn
from ..figures import Figures
from ..learner import Learner
from ..meaning import Form
from ..settings import Settings
from ..signature import Signature
from . import (
    attributes,
    building,
    evidence,
    forms,
    lightning,
    loss_trial,
    losses,
    metrics,
    modes,
    outputs,
    serving,
    statistics,
    tracing,
    weights,
)
from .adapter import uncompiled
from .collate import Collator
from .embeddings import tables_of
from .gradients import GradientWatch
from .learner import TorchLearner
from .lookups import has_tables
from .loss_watch import Call, Watch, eager


class Torch(Framework):
    PACKAGES = ("torch",)
    READS: ClassVar[tuple[str, ...]] = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
    EXPORTS: ClassVar[tuple[str, ...]] = (".onnx", ".pt2")

    start_from = staticmethod(weights.start_from)
    write_weights = staticmethod(weights.write_for_executors)
    outline, digests = staticmethod(building.outline), staticmethod(weights.digests)
    export = staticmethod(serving.export)
    log_to_mlflow = staticmethod(serving.log_to_mlflow)
    statistics, set_statistics = staticmethod(statistics.read), staticmethod(statistics.write)
    keyed = staticmethod(tables_of)
    own_metric = staticmethod(metrics.own_metric)

    def __init__(self, settings: Settings, signature: Signature, threads: int | None, device: str) -> None:
        if threads:
            torch.set_num_threads(threads)
        self._settings, self._device = settings, torch.device(device)
        if self._device.type == "cuda":
            if not torch.cuda.is_available():
                raise RuntimeError(f'the task is to run on {device}, but PyTorch finds no GPU; device="cpu" avoids it')
            torch.cuda.set_device(self._device.index or 0)
        module = building.build(settings.model_fn, signature.seed, to_train=not settings.unfitted)
        self.model = (module if threads else uncompiled(module)).to(self._device)
        self.follow(signature)

    def follow(self, signature: Signature) -> None:
        self.signature, self._collate = signature, self._collator(signature)

    def _collator(self, signature: Signature) -> Collator:
        return Collator(self.model, self._device, signature, self._settings)

    @staticmethod
    def build(model_fn: Callable[[], Any], seed: int, *, to_train: bool = True) -> Any:
        return uncompiled(building.build(model_fn, seed, to_train=to_train))  # compiling is for the tasks

    def is_like(self, model: Any) -> bool:
        ours, theirs = attributes.read(self.model), attributes.read(model)
        return ours.keys() == theirs.keys() and all(attributes.same(ours[name], theirs[name]) for name in ours)

    @staticmethod
    def check(settings: Settings, model: Any) -> None:
        if not (settings.loss_fn is None or callable(settings.loss_fn)):
            raise ValueError(f"loss_fn must be a function, got {settings.loss_fn!r}")
        if lightning.trains_itself(settings, model):
            lightning.check(settings, model)
            return
        if settings.step_fn is not None and (settings.clip_grad_norm or settings.accumulate > 1):
            raise ValueError("clip_grad_norm and accumulate do not apply with step_fn, which takes the whole step")
        if settings.loss_fn is not None or settings.task is not None:
            return
        labels = settings.label_col or []
        if losses.label_arguments(model, [labels] if isinstance(labels, str) else labels):
            if settings.weight_col is not None and settings.step_fn is None:
                raise ValueError("weight_col cannot weight a loss that the module computes: set loss_fn or task")
        elif settings.step_fn is None:
            raise ValueError("loss_fn must be set, or task or step_fn")
        elif settings.validation is not None and settings.eval_fn is None:
            raise ValueError("loss_fn must be set for validation, or task or eval_fn")

    @staticmethod
    def takes_text(model: Any) -> bool:
        return bool(tables_of(model))

    @staticmethod
    def takes_sequences(model: Any) -> bool:
        kinds = torch.nn.RNNBase, torch.nn.MultiheadAttention, torch.nn.AdaptiveAvgPool1d, torch.nn.AdaptiveMaxPool1d
        return has_tables(model) or any(isinstance(part, kinds) for part in model.modules())

    @staticmethod
    def has_own_figures(settings: Settings, model: Any) -> bool:
        return settings.eval_fn is not None or lightning.trains_itself(settings, model)

    def read_weights(self, path: Path) -> None:
        weights.read_on_executor(self.model, path)
        self.follow(self.signature)  # inputs have the weights' type

    @torch.no_grad()
    def predict(self, columns: Columns) -> dict[str, NDArray[Any]]:
        found = list(outputs.named(self._forward(columns)).items())
        wanted = found if isinstance(self._settings.output_col, list) else found[:1]
        return {name: output.float().cpu().numpy() for name, output in wanted}

    @torch.no_grad()
    def run_predict_fn(self, columns: Columns) -> Any:
        assert self._settings.predict_fn is not None
        returned = self._settings.predict_fn(self.model, self._collate.features(columns))
        return tree_map_only(
            torch.Tensor, outputs.as_array, dict(returned) if isinstance(returned, Mapping) else returned
        )

    def watch_gradients(self) -> Callable[[], list[str]]:
        return GradientWatch(self.model)

    def predict_by(self, model: Any, columns: Columns) -> NDArray[Any]:
        batch, buffers = self._collate.features(columns), {name: b.clone() for name, b in model.named_buffers()}
        with undisturbed(model), torch.no_grad():
            output = torch.func.functional_call(model, buffers, batch.inputs, batch.named_inputs)
        return outputs.first(output).float().numpy()

    def _forward(self, columns: Columns) -> Any:
        batch = self._collate.features(columns)
        return self.model(*batch.inputs, **batch.named_inputs)

    def batch_statistics(self, columns: Columns, names: Collection[str]) -> dict[str, NDArray[Any]]:
        with self._mode(training=True), eager():
            return statistics.of_batch(self.model, names, lambda: self._forward(columns))

    def decoder(self) -> DecodeFn | None:
        decode_fn: DecodeFn | None = self._settings.decode_fn
        return decode_fn

    def learner(self, sample: Columns) -> Learner:
        return self._learner(Watch())

    def _learner(self, watch: Watch) -> Learner:
        if lightning.trains_itself(self._settings, self.model):
            labels = losses.Labels(self.signature)
            return lightning.LightningLearner(self.model, self._collate, labels, watch, self._settings)
        return TorchLearner(self.model, self._collate, self._objective(watch), watch, self._settings)

    def _objective(self, watch: Watch) -> losses.Objective | None:
        if lightning.trains_itself(self._settings, self.model):
            return None
        if self._settings.loss_fn is not None or self._settings.task is not None:
            return self._loss(self.signature, watch)
        arguments = losses.label_arguments(self.model, [source.name for source in self.signature.of("label")])
        return losses.OwnLoss(arguments, self.signature, watch) if arguments else None

    def _loss(self, signature: Signature, watch: Watch) -> losses.Loss:
        return losses.Loss(signature, watch, self._device, self._settings)

    @contextlib.contextmanager
    def trying(self) -> Iterator[None]:
        with eager():
            yield

    def trace(self, features: Columns) -> ids.Trace | None:
        signature, sources = self.signature, self.signature.of("feature")
        own_step = (
            (self._settings.fitted and not self._settings.unfitted) or self._settings.step_fn or self._trains_itself()
        )
        if tracing.takes_mask(self.model) and sources[0].padding and self._collate.separate and not own_step:
            signature = signature.changed(adds_mask=all("mask" not in source.name for source in sources))
        if has_tables(self.model):
            signature = tracing.with_types(signature, features, self._collator)
            signature = ids.with_tables(signature, features, self._collator(signature).spy)
            signature = tracing.with_raw_ids(signature, self.model, features, self._collator(signature))
            tracing.refuse_narrow_ids(signature, features, self._collator(signature))
        self.follow(signature)
        return tracing.trace(self.model, signature, features, self._collate)

    def _trains_itself(self) -> bool:
        return lightning.trains_itself(self._settings, self.model)

    def inputs(self, columns: Columns) -> list[Input]:
        return self._collate.describe(columns)

    def form(self, columns: Columns, *, training: bool) -> Form | None:
        with self._mode(training=training), torch.enable_grad():
            return forms.form(outputs.first(self._forward(columns)))

    @contextlib.contextmanager
    def _mode(self, *, training: bool) -> Iterator[None]:
        modes.set_mode(self.model, training)
        try:
            yield
        finally:
            self.model.eval()

    @torch.no_grad()
    def jolt(self, rng: np.random.Generator) -> None:
        trainable = [p for p in self.model.parameters() if p.requires_grad]
        for weight in [p for p in trainable if p.ndim == 1] or trainable:
            weight += torch.as_tensor(rng.normal(0, 2, weight.shape)).to(weight)

    def try_loss(self, batches: Sequence[Columns], facts: Facts | None) -> Evidence:
        settings = self._settings
        if settings.loss_fn is not None:
            with self._mode(training=settings.step_fn is None), torch.enable_grad():
                return loss_trial.try_function(
                    self._loss, self.model, self.signature, list(map(self._collate, batches)), facts
                )
        if settings.task is not None and settings.step_fn is None and not self._trains_itself():
            return Evidence()
        calls: list[Call] = []
        batch, output = self._collate(batches[0]), None
        if self.signature.meaning.width:
            output = torch.from_numpy(next(iter(self.predict(batches[0]).values())))
        learner = self._learner(Watch(calls))
        if isinstance(learner, TorchLearner) and settings.step_fn is not None:
            with contextlib.suppress(Exception), torch.enable_grad():  # it may need a task around it
                learner.begin(1)
                learner.own_step(batches[0])
        elif isinstance(learner, lightning.LightningLearner):
            with contextlib.suppress(Exception):  # its hooks may count on training having begun
                learner.try_step(batches[0])
        else:
            learner.validate(batches[:1], Figures())
        self.model.eval()
        found, place = Evidence(), loss_trial.first_label(self.signature, batch)
        if output is not None and place is not None:
            found = evidence.from_calls(calls, output, loss_trial.label_at(batch, place))
        return dataclasses.replace(found, ignored_label=evidence.ignored_label(calls))

    def check_accumulation(self, whole: Columns, parts: Sequence[Columns]) -> None:
        if (objective := self._objective(Watch())) is not None:
            loss_trial.check_accumulation(objective, self.model, self._collate(whole), list(map(self._collate, parts)))
