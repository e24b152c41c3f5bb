"""Keeps each part of a module in the mode that the user gave it, such as a frozen backbone in evaluation mode."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import torch

_GIVEN_EVAL = "_sparsewire_eval"  # an attribute of the part, so that copies have it too


def remember(module: torch.nn.Module) -> None:
    """Notes each part's mode. Call it on what `model_fn` returned, before any change of mode."""
    for part in module.modules():
        if not part.training:
            vars(part)[_GIVEN_EVAL] = True


def set_mode(module: torch.nn.Module, training: bool) -> None:
    """Is `module.train(training)`, except that the parts that the user put in evaluation mode stay there.

    A model that is only in the mode that it was loaded in trains, as it would in a plain loop.
    """
    module.train(training)
    if training:
        loaded = {part for model in module.modules() if _as_loaded(model, module) for part in model.modules()}
        _apply({part: part.training and (part in loaded or not _given_eval(part)) for part in module.modules()})


def restore(module: torch.nn.Module) -> None:
    """Gives every part exactly the mode that it was built in, which is the one that Lightning trains it in."""
    _apply({part: not _given_eval(part) for part in module.modules()})


def _given_eval(part: torch.nn.Module) -> bool:
    return _GIVEN_EVAL in vars(part)


def _as_loaded(model: torch.nn.Module, whole: torch.nn.Module) -> bool:
    """Nobody means a whole module to train in evaluation mode, and `from_pretrained` leaves every model in it."""
    if model is whole or not _given_eval(model):
        return _given_eval(model)
    library = sys.modules.get("transformers.modeling_utils")
    pretrained = library is not None and isinstance(model, library.PreTrainedModel)
    return pretrained and any(weight.requires_grad for weight in model.parameters())


def _apply(modes: Mapping[torch.nn.Module, bool]) -> None:
    """Takes parents before their parts. It goes through `train`, which some layers override to merge weights."""
    for part, training in modes.items():
        if part.training != training:
            part.train(training)
