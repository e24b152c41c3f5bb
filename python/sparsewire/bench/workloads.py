"""The models that the benchmark trains."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from . import clicks, data, models
from .data import WorkloadError
from .workload import Workload

_CONTEXT = 32  # characters
_TRANSFORMERS = {"transformer": (64, 2, 2e-3), "transformer-5m": (320, 4, 5e-4)}  # width, layers, learning rate


def load(name: str, source: str) -> Workload:
    if name in ("cnn", "cnn-augmented", "resnet"):
        sgd = _on_weights(torch.optim.SGD, lr=0.02, momentum=0.9, fused=True)
        model_fn = models.resnet if name == "resnet" else models.cnn
        plain = Workload(model_fn, nn.functional.cross_entropy, sgd, *data.images(source))
        return dataclasses.replace(plain, augment=data.shifted_and_mirrored) if name == "cnn-augmented" else plain
    if name == "lstm":
        return _text(models.CharLSTM, _on_weights(torch.optim.Adam, lr=5e-3, fused=True), source)
    if name in _TRANSFORMERS:
        width, layers, rate = _TRANSFORMERS[name]
        model = functools.partial(models.CharTransformer, context=_CONTEXT, width=width, layers=layers)
        return _text(model, _on_weights(torch.optim.AdamW, lr=rate, fused=True), source)
    if name in ("clicks", "clicks-raw"):
        return clicks.load(raw=name == "clicks-raw")
    if name.endswith(".prototxt"):
        try:
            from . import caffe
        except ModuleNotFoundError as error:
            raise WorkloadError(f"a solver needs {error.name}: install Sparsewire with the extra [caffe]") from None
        return caffe.load(Path(name), source)
    if ":" in name:
        return _custom(name, source)
    raise WorkloadError(
        "--workload must be mlp, cnn, cnn-augmented, resnet, lstm, transformer, transformer-5m, clicks, clicks-raw, "
        f"SOLVER.prototxt or MODULE:FUNCTION, got {name!r}"
    )


def _on_weights(make: Callable[..., Any], **settings: Any) -> Callable[[nn.Module], Any]:
    return lambda module: make([p for p in module.parameters() if p.requires_grad], **settings)


def _text(model: Callable[[int], nn.Module], optimizer_for: Callable[..., Any], path: str) -> Workload:
    train, test, alphabet = data.text(path, _CONTEXT)
    return Workload(
        lambda: model(alphabet),
        lambda output, labels: nn.functional.cross_entropy(output.flatten(0, 1), labels.flatten().long()),
        optimizer_for,
        train,
        test,
        batch_size=16,
        overlap=_CONTEXT,
    )


def _custom(name: str, source: str) -> Workload:
    module, _, function = name.partition(":")
    try:
        describe = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, ValueError) as error:
        raise WorkloadError(f"--workload {name}: {error}") from None
    fields = describe(source) if source else describe()
    try:
        for split in "train", "test":
            x, y = map(torch.as_tensor, fields[split])
            if len(x) != len(y) or not len(x):
                raise ValueError(f"{split} has {len(x)} inputs and {len(y)} labels")
            fields = {**fields, split: (x, y)}
        return Workload(optimizer_for=_on_weights(fields.pop("optimizer_fn")), **fields)
    except (KeyError, TypeError, ValueError) as error:
        raise WorkloadError(
            f"--workload {name} must return a dict of model_fn, loss_fn, optimizer_fn, train=(inputs, labels), "
            f"test=(inputs, labels) and optionally batch_size: {error!r}"
        ) from None
