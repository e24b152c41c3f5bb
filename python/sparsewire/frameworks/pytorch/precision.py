"""Has weights of 16 bits trained as float32, since they would round most steps away."""

from __future__ import annotations

from typing import Any

import torch

_NARROWED = "_sparsewire_narrowed"  # an attribute of a module whose frozen weights have kept their type


def _is_narrow(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() == 2


def widen(module: torch.nn.Module) -> None:
    """If some narrow weights are frozen, those keep their type, and the module goes on computing in it."""
    narrow = [weight for weight in module.parameters() if _is_narrow(weight)]
    if not (trained := {weight: weight.dtype for weight in narrow if weight.requires_grad}):
        return
    if len(trained) == len(narrow):
        module._apply(lambda tensor: tensor.float() if _is_narrow(tensor) else tensor)
        return
    for part in module.modules():
        places = [(o, name, trained[p]) for o in part.modules() for name, p in o._parameters.items() if p in trained]
        if places:  # a part may use the weights of those within it, and be called alone, as a checkpoint is
            casts = _Casts(places)
            part.register_forward_pre_hook(casts.enter)
            part.register_forward_hook(casts.leave, always_call=True)
            vars(module).setdefault(_NARROWED, casts)
    for weight in trained:
        weight.data = weight.data.float()


def restore(module: torch.nn.Module) -> None:
    """Gives the trained weights of such a module their own type again. That does not change what it computes."""
    for owner, name, dtype in vars(module)[_NARROWED].places if _NARROWED in vars(module) else ():
        owner._parameters[name].data = owner._parameters[name].data.to(dtype)


def dtype_of(module: torch.nn.Module) -> torch.dtype:
    """Returns the type in which a module takes its inputs."""
    casts = vars(module)[_NARROWED].places if _NARROWED in vars(module) else ()
    own = {owner._parameters[name]: dtype for owner, name, dtype in casts}
    return next((own.get(p, p.dtype) for p in module.parameters() if p.is_floating_point()), torch.float32)


class _Casts:
    """While a part runs, narrow copies stand in the places of its float32 weights. Gradients flow back through them."""

    def __init__(self, places: list[tuple[Any, str, torch.dtype]]) -> None:
        self.places = places
        self._calls: list[list[tuple[Any, str, torch.Tensor]]] = []

    def enter(self, *_: Any) -> None:
        self._calls.append(replaced := [])
        for owner, name, dtype in self.places:
            if (weight := owner._parameters[name]).dtype != dtype:
                replaced.append((owner, name, weight))
                owner._parameters[name] = weight.to(dtype)

    def leave(self, *_: Any) -> None:
        for owner, name, weight in self._calls.pop():
            owner._parameters[name] = weight
