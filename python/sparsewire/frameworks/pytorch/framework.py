"""Builds and applies a torch.nn.Module, and chooses how it is trained."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray

from ..base import Columns, Framework, Input, Settings, Source
from ..learner import Learner
from ..meaning import Form, Meaning
from . import lightning, losses, modes, outputs, serving, weights
from .adapter import uncompiled
from .collate import Collator
from .learner import Objective, TorchLearner
from .tables import has_tables
from .watch import Watch, eager

_seeding = threading.Lock()  # CrossValidator fits in threads, and PyTorch has one generator


class Torch(Framework):
    PACKAGES = ("torch",)
    READS: ClassVar[tuple[str, ...]] = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
    EXPORTS: ClassVar[tuple[str, ...]] = (".onnx", ".pt2")

    start_from = staticmethod(weights.start_from)
    write_weights = staticmethod(weights.write_for_executors)
    export = staticmethod(serving.export)
    log_to_mlflow = staticmethod(serving.log_to_mlflow)

    def __init__(self, settings: Settings, sources: Sequence[Source], threads: int, device: str) -> None:
        torch.set_num_threads(threads)
        self._settings, self._sources, self._device = settings, sources, torch.device(device)
        if self._device.type == "cuda":
            if not torch.cuda.is_available():
                raise RuntimeError(f'the task is to run on {device}, but PyTorch finds no GPU; device="cpu" avoids it')
            torch.cuda.set_device(self._device.index or 0)
        self.model = _build(settings["model_fn"], settings["seed"]).to(self._device)
        self._collate = Collator(self.model, self._device, sources, settings)

    @staticmethod
    def build(model_fn: Callable[[], Any], seed: int) -> Any:
        return uncompiled(_build(model_fn, seed))  # compiling is for the tasks

    @staticmethod
    def check(settings: Settings, model: Any) -> None:
        if not (settings["loss_fn"] is None or callable(settings["loss_fn"])):
            raise ValueError(f"loss_fn must be a function, got {settings['loss_fn']!r}")
        if lightning.trains_itself(settings, model):
            lightning.check(settings, model)
            return
        if settings["step_fn"] is not None and (settings["clip_grad_norm"] or settings["accumulate"] > 1):
            raise ValueError("clip_grad_norm and accumulate do not apply with step_fn, which takes the whole step")
        if settings["loss_fn"] is not None or settings["task"] is not None:
            return
        labels = settings["label_col"] or []
        if losses.label_arguments(model, [labels] if isinstance(labels, str) else labels):
            if settings["weight_col"] is not None and settings["step_fn"] is None:
                raise ValueError("weight_col cannot weight a loss that the module computes: set loss_fn or task")
        elif settings["step_fn"] is None:
            raise ValueError("loss_fn must be set, or task or step_fn")
        elif settings["validation"] is not None and settings["eval_fn"] is None:
            raise ValueError("loss_fn must be set for validation, or task or eval_fn")

    @staticmethod
    def takes_sequences(model: Any) -> bool:
        kinds = torch.nn.RNNBase, torch.nn.MultiheadAttention, torch.nn.AdaptiveAvgPool1d, torch.nn.AdaptiveMaxPool1d
        return has_tables(model) or any(isinstance(part, kinds) for part in model.modules())

    @staticmethod
    def has_own_figures(settings: Settings, model: Any) -> bool:
        return settings["eval_fn"] is not None or lightning.trains_itself(settings, model)

    @staticmethod
    def apply_metric(metric: Any, label: NDArray[Any], score: NDArray[Any], weight: NDArray[Any] | None) -> Any:
        if not isinstance(metric, torch.nn.Module):  # as those of TorchMetrics are
            return None
        return metric(torch.from_numpy(score).float(), torch.from_numpy(label))

    def read_weights(self, path: Path) -> None:
        weights.read_on_executor(self.model, path)

    def inputs(self, columns: Columns) -> list[Input]:
        return self._collate.describe(columns)

    def blurred(self) -> set[str]:
        return self._collate.tables.blurred if self._collate.tables else set()

    @torch.no_grad()
    def predict(self, columns: Columns) -> dict[str, NDArray[Any]]:
        found = list(outputs.named(self._forward(columns)).items())
        wanted = found if isinstance(self._settings["output_col"], list) else found[:1]
        return {name: output.float().cpu().numpy() for name, output in wanted}

    def _last_layer(self, columns: Columns) -> Form:
        with torch.enable_grad(), eager():
            return outputs.form(outputs.first(self._forward(columns)).grad_fn)

    def _forward(self, columns: Columns) -> Any:
        batch = self._collate.features(columns)
        return self.model(*batch.inputs, **batch.named_inputs)

    def learner(self, meaning: Meaning, whole_labels: Sequence[bool]) -> Learner:
        settings, watch = self._settings, Watch()
        labels = losses.Labels([s.name for s in self._sources if s.role == "label"], whole_labels, meaning.width)
        if lightning.trains_itself(settings, self.model):
            return lightning.LightningLearner(self.model, self._collate, labels, watch, settings)
        loss_fn = settings["loss_fn"]
        if loss_fn is None and meaning.task is not None:
            loss_fn = functools.partial(losses.task_loss, meaning)
        objective: Objective | None = None
        if loss_fn is not None:
            objective = losses.Loss(loss_fn, labels, watch, self._device, settings)
        elif arguments := losses.label_arguments(self.model, labels.names):
            objective = losses.OwnLoss(arguments, labels, watch)
        return TorchLearner(self.model, self._collate, objective, watch, settings)


def _build(model_fn: Callable[[], Any], seed: int) -> torch.nn.Module:
    with _seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = model_fn()
    if not isinstance(module, torch.nn.Module):
        raise ValueError(f"model_fn must return a torch.nn.Module, got {type(module).__name__}")
    modes.remember(module)
    return module.eval()
