"""The ways to get a batch's loss from a module: the user's loss or the task's, or the module's own."""

from __future__ import annotations

import contextlib
import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

from ...core.errors import DataError
from ..base import match, parameters
from ..settings import Settings
from ..signature import Signature
from . import outputs, pretrained
from .adapter import uncompiled
from .collate import Batch
from .loss_watch import STOCK, Watch, differ_in_ones, eager
from .terms import Term, Terms, counted

_IGNORED = -100  # the label that PyTorch's losses skip


class Objective(ABC):
    #: Whether its own code may divide by a count of 0, so that every batch's loss must be taken apart.
    may_divide = False

    @abstractmethod
    def __call__(self, module: torch.nn.Module, batch: Batch) -> torch.Tensor: ...

    def terms(self, module: torch.nn.Module, batch: Batch, *, validating: bool = False) -> list[Term]:
        with eager(), Terms() as terms:
            loss = self(module, batch)
        return terms.of(loss)


class Labels:
    """Gives labels the type that a loss wants.

    Spark keeps class labels as doubles and counts as integers, so a column's type does not say what that is. The
    output does: a label with as many values is a target to match, and whole numbers otherwise name classes.
    """

    def __init__(self, signature: Signature) -> None:
        self._sources, self._width = signature.of("label"), signature.meaning.width
        self.names = [source.name for source in self._sources]

    def fit(self, place: int, label: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        """For a loss of PyTorch's, which compares value by value."""
        if label.numel() != output.numel():
            return self.classes(place, label)
        if not differ_in_ones(label.shape, output.shape):
            raise DataError(
                f'column "{self.names[place]}" has rows of shape {tuple(label.shape[1:])}, but the model\'s output has '
                f"{tuple(output.shape[1:])}: give the output the label's shape in forward, or reshape one in loss_fn"
            )
        return label.reshape(output.shape).to(torch.promote_types(output.dtype, torch.float32))

    def given(self, place: int, label: torch.Tensor, output: Any) -> torch.Tensor:
        """For a loss of the user's."""
        if (shape := self._sources[place].given_as) is not None:
            label = label.reshape(len(label), *shape)
        if isinstance(output, torch.Tensor) and label.numel() == output.numel():
            return label.to(torch.promote_types(output.dtype, torch.float32))
        return self.classes(place, label)

    def classes(self, place: int, label: torch.Tensor) -> torch.Tensor:
        return label.long() if self._sources[place].whole else label

    def ahead(self, batch: Batch) -> list[torch.Tensor]:
        """For a module that takes its labels before it has an output. The signature's width stands in."""
        if isinstance(batch.label, tuple):
            return [self.classes(place, label) for place, label in enumerate(batch.label)]
        if batch.label is None:
            return []
        matches = batch.label.numel() == batch.size * self._width and not (
            self._sources[0].padding or self._sources[0].made
        )
        return [batch.label.float() if matches else self.classes(0, batch.label)]


def own_input(batch: Batch, ignored: int | None) -> torch.Tensor:
    """The target of an autoencoder or a language model. Its padding is found by position, and never by value."""
    target: torch.Tensor = batch.named_inputs.get(
        "input_ids", next(iter((*batch.inputs, *batch.named_inputs.values())))
    )
    mask = batch.named_inputs.get("attention_mask")
    padding = batch._padding if mask is None else mask == 0
    if ignored is None or padding is None or padding.shape != target.shape:
        return target
    return target.masked_fill(padding, ignored)


class Loss(Objective):
    """Applies a function of the output and the label, and weights the rows.

    A loss of the user's gets all outputs and all labels at once. One of PyTorch's, or the task's, gets each output
    with its label, and their losses are summed.
    """

    def __init__(self, signature: Signature, watch: Watch, device: torch.device, settings: Settings) -> None:
        loss_fn = settings.loss_fn or functools.partial(self._task_loss, signature)
        if isinstance(loss_fn, torch.nn.Module):
            loss_fn = loss_fn.to(device)
        inner, options = getattr(loss_fn, "func", loss_fn), getattr(loss_fn, "keywords", {})
        #: Whether it is one of PyTorch's, or the task's.
        self.stock = settings.loss_fn is None or any(inner is stock for stock in STOCK)
        self.stock |= type(inner).__module__ == "torch.nn.modules.loss"
        self.may_divide = not self.stock
        self._classifies = inner in (F.cross_entropy, F.nll_loss)
        self._classifies |= isinstance(inner, (torch.nn.CrossEntropyLoss, torch.nn.NLLLoss))
        self._ignored = getattr(inner, "ignore_index", options.get("ignore_index", _IGNORED))
        self._class_weights = getattr(inner, "weight", options.get("weight"))
        self._loss_fn = _unreduced(loss_fn) if settings.weight_col else loss_fn
        self._labels, self._ignored_label = Labels(signature), signature.ignored_label
        self._watch, self._device, self._narrow = watch, device, settings.precision == "bf16"
        self._training = False

    def __call__(self, module: torch.nn.Module, batch: Batch) -> torch.Tensor:
        return self.of(self.output(module, batch), batch)

    def terms(self, module: torch.nn.Module, batch: Batch, *, validating: bool = False) -> list[Term]:
        """In training a row's weight multiplies its loss. In validation the weights are the divisor too."""
        output = self.output(module, batch)
        if batch.weight is not None:
            weights = batch.weight if validating else None
            return [self._weighted(*call, batch, weights) for call in self._losses(output, batch)]
        with Terms() as terms:
            loss = self.of(output, batch)
        return terms.of(loss)

    def output(self, module: torch.nn.Module, batch: Batch) -> Any:
        """Returns what the loss gets."""
        self._training = module.training
        output = module(*batch.inputs, **batch.named_inputs)
        if not isinstance(batch.label, tuple):
            output = getattr(output, "logits", output)
        if isinstance(output, torch.Tensor):
            return _widened(output)
        return tree_map_only(torch.Tensor, _widened, output) if self._narrow else output

    def of(self, output: Any, batch: Batch) -> torch.Tensor:
        calls = self._losses(output, batch)
        if batch.weight is not None:
            return functools.reduce(torch.add, [self._weighted(*call, batch, None).value for call in calls])
        return functools.reduce(torch.add, [loss.mean() if loss.ndim else loss for loss, _ in calls])

    def _losses(self, output: Any, batch: Batch) -> list[tuple[torch.Tensor, Any]]:
        """Returns what each call of the loss gave, and its target."""
        exact = torch.autocast(self._device.type, enabled=False) if self._narrow else contextlib.nullcontext()
        with self._watch.at(f"loss {self._training}"), exact:
            return [(self._apply(*call), call[1]) for call in self._arguments(output, batch)]

    def _arguments(self, output: Any, batch: Batch) -> list[tuple[Any, Any, int]]:
        """Returns what each call of the loss gets, and the place of its label."""
        label, labels = batch.label, self._labels
        fit = labels.fit if self.stock else labels.given
        if not isinstance(label, tuple):
            given = outputs.first(output) if self.stock else output
            return [(given, own_input(batch, self._ignored_label) if label is None else fit(0, label, given), 0)]
        found = outputs.tensors(output)  # none if a loss of the user's takes another object, such as a distribution
        if self.stock and len(found) == 1 < len(label):
            joined = torch.cat([part.reshape(batch.size, -1).float() for part in label], 1)
            return [(outputs.first(output), labels.fit(0, joined, outputs.first(output)), 0)]
        if not self.stock and len(found) < len(label):
            return [(output, tuple(labels.given(i, part, part).to(part.dtype) for i, part in enumerate(label)), 0)]
        partners = [found[name] for name in match(labels.names, list(found), "label_col")]
        fitted = [fit(i, part, partners[i]) for i, part in enumerate(label)]
        return list(zip(partners, fitted, range(len(label)), strict=True)) if self.stock else [(output, (*fitted,), 0)]

    def _apply(self, output: Any, target: Any, place: int) -> torch.Tensor:
        try:
            loss: torch.Tensor = self._loss_fn(output, target)
        except (IndexError, RuntimeError):
            self._check_classes(output, target, place)
            raise
        return loss

    def _weighted(self, loss: torch.Tensor, target: Any, batch: Batch, divisors: torch.Tensor | None) -> Term:
        """With weights of 1 this is the loss's own mean, which leaves out ignored labels."""
        assert batch.weight is not None
        if loss.ndim == 0 or len(loss) != batch.size:
            raise DataError("with weight_col, loss_fn must take reduction='none' or return one loss for each row")
        by_class = self._classifies and not target.is_floating_point()
        counts = counted(target, self._class_weights, self._ignored) if by_class else torch.ones_like(loss)
        counts = counts.reshape(batch.size, -1).sum(1).float()
        count = (counts if divisors is None else counts * divisors).sum()
        total = (loss.reshape(batch.size, -1).sum(1) * batch.weight).sum()
        return Term(total / torch.where(count > 0, count, 1), lambda: float(count))

    def _check_classes(self, output: Any, target: torch.Tensor, place: int) -> None:
        """Names the column where PyTorch would speak only of a target."""
        if self._classifies and self._labels.names and output.ndim == target.ndim + 1:
            classes = output.shape[1]
            wrong = target[((target < 0) | (target >= classes) | (target % 1 != 0)) & (target != self._ignored)]
            if len(wrong):
                raise DataError(
                    f'column "{self._labels.names[place]}": a row has the label {wrong[0].item():g}, '
                    f"but the model's {classes} outputs stand for the classes 0 to {classes - 1}"
                )

    def _task_loss(
        self, signature: Signature, output: torch.Tensor, target: torch.Tensor, reduction: str = "mean"
    ) -> torch.Tensor:
        """It does not repeat a sigmoid or a softmax that the model ends in."""
        meaning = signature.meaning
        form = signature.training_form if self._training else meaning.form
        if meaning.task == "regression":
            return F.mse_loss(output.exp() if meaning.exponent else output, target, reduction=reduction)
        if meaning.task == "multilabel" or meaning.width == 1:
            if form == "logits":
                return F.binary_cross_entropy_with_logits(output, target, reduction=reduction)
            chance = output.exp() if form == "logarithms" else output.clamp(0, 1)  # a mean may round beyond 1
            return F.binary_cross_entropy(chance, target, reduction=reduction)
        logits = output.clamp_min(1e-30).log() if form == "probabilities" else output
        target = target.flatten(1) if target.ndim > 2 else target
        if target.is_floating_point() and target.numel() == len(output):  # the share of the second of two classes
            target = torch.stack([1 - target.flatten(), target.flatten()], 1)
        return F.cross_entropy(logits.flatten(1), target, reduction=reduction)


def label_arguments(module: torch.nn.Module, columns: Sequence[str]) -> list[str]:
    """Returns the arguments by which a module takes its labels, as Hugging Face's do, or none."""
    taken = parameters(pretrained.forward_of(uncompiled(module)))
    if columns and all(name in taken for name in columns):
        return list(columns)
    return ["labels"] if "labels" in taken and len(columns) <= 1 else []


class OwnLoss(Objective):
    """Hands the labels to a module that computes its own loss."""

    def __init__(self, arguments: Sequence[str], signature: Signature, watch: Watch) -> None:
        self._arguments, self._labels, self._watch = arguments, Labels(signature), watch
        self._ignored = _IGNORED if signature.ignored_label is None else signature.ignored_label

    def __call__(self, module: torch.nn.Module, batch: Batch) -> torch.Tensor:
        given = dict(zip(self._arguments, self._labels.ahead(batch), strict=False))
        if not given and "labels" not in batch.named_inputs:
            given = {"labels": own_input(batch, self._ignored)}
        with self._watch.at(f"own {module.training}"):
            output = module(*batch.inputs, **(batch.named_inputs | given))
        loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
        loss = loss[0] if isinstance(loss, tuple) else loss
        if not isinstance(loss, torch.Tensor) or loss.ndim:
            raise DataError(f"the module takes {self._arguments[0]}, but returned no loss: set loss_fn or task")
        return loss


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def _unreduced(loss_fn: Callable[..., Any]) -> Callable[..., Any]:
    if hasattr(loss_fn, "reduction"):
        clone: Any = copy.copy(loss_fn)
        clone.reduction = "none"
        return clone  # type: ignore[no-any-return]
    if "reduction" in parameters(loss_fn):
        return functools.partial(loss_fn, reduction="none")
    return loss_fn
