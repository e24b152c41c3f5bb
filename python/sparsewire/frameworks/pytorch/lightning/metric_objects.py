"""Makes the TorchMetrics objects that a module logs exact over the rows of all workers."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ...figures import Array, Figures
from .patches import Patches

#: The tensors of each state, by the path of its metric within the logged one, and its name.
State = dict[str, list[torch.Tensor]]


class MetricObjects:
    """Keeps a metric's state as it is when its value is computed, since it is reset at once afterwards.

    A figure is a metric's if the module logs the object, or logs what its `compute` returned at the end of validation.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        #: By the figure's name: its metric, and its key if that computes a dict.
        self.logged: dict[str, tuple[Any, str | None]] = {}
        self._states: dict[int, State | None] = {}  # by the metric's id
        self._results: list[tuple[Any, Any, str | None]] = []  # a value, its metric and its key
        self._waiting: dict[str, tuple[Any, Callable[[float], None]]] = {}

    def observe(self, patches: Patches, in_batch: Callable[[], bool]) -> None:
        """Starts one validation."""
        self.logged, self._states, self._results, self._waiting = {}, {}, [], {}
        for _, metric in _metrics(self._module):
            patches.wrap(metric, "compute", functools.partial(self._compute, metric, in_batch))
        patches.wrap(self._module, "log", self._log)

    def note(self, name: str, metric: Any, add: Callable[[float], None]) -> None:
        """The module has logged the object. `add` will get its value on this worker's rows."""
        self.logged[name], self._waiting[name] = (metric, None), (metric, add)

    def _compute(self, metric: Any, in_batch: Callable[[], bool], compute: Callable[[], Any]) -> Any:
        result = compute()
        if not in_batch() and metric.update_called:
            self._states[id(metric)] = _state(metric)
            values = result.items() if isinstance(result, Mapping) else [(None, result)]
            self._results += [(value, metric, key) for key, value in values]
        return result

    def _log(self, log: Callable[..., None], name: str, value: Any, *args: Any, **options: Any) -> None:
        for result, metric, key in self._results:
            if result is value:
                self.logged[name] = metric, key
        log(name, value, *args, **options)

    def add_state(self, figures: Figures) -> None:
        """Ends the validation. A state travels as its tensors, for TorchMetrics' own reductions to join."""
        for metric, add in self._waiting.values():
            if values := [value for value, of, _ in self._results if of is metric]:
                add(float(values[-1]))
        self.logged = {name: entry for name, entry in self.logged.items() if self._states.get(id(entry[0]))}
        for name, (metric, _) in self.logged.items():
            for key, tensors in (self._states[id(metric)] or {}).items():
                if tensors:
                    shapes = [size for tensor in tensors for size in (tensor.ndim, *tensor.shape)]
                    figures.add_state(f"{name}:{key}:shapes", shapes, "rows")
                    figures.add_state(f"{name}:{key}", np.concatenate([t.numpy().ravel() for t in tensors]), "rows")

    def values(self, figures: Figures) -> dict[str, float]:
        """Takes the figures of all workers."""
        arrays, found = figures.state(), {}
        for name, (metric, key) in self.logged.items():
            whole = copy.deepcopy(metric)
            whole.reset()
            for path, part in _metrics(whole):
                part._update_count, part._computed = 1, None
                for state, reduction in part._reductions.items():
                    if (stored := f"{name}:{path}.{state}") in arrays:
                        tensors = [t.to(part.device) for t in _tensors(arrays[stored], arrays[f"{stored}:shapes"])]
                        setattr(part, state, _joined(tensors, getattr(part, state), reduction))
            result = whole.compute()
            found[name] = float(result if key is None else result[key])
        return found


def _metrics(module: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    import torchmetrics  # which Lightning depends on

    return ((path, part) for path, part in module.named_modules() if isinstance(part, torchmetrics.Metric))


def _state(metric: Any) -> State | None:
    """Returns None if some of it is not tensors."""
    state: State = {}
    for path, part in _metrics(metric):
        for name in part._reductions:
            value = getattr(part, name)
            tensors = value if isinstance(value, list) else [value]
            if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
                return None
            kinds = (torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype for tensor in tensors)
            state[f"{path}.{name}"] = [
                t.detach().to("cpu", kind, copy=True) for t, kind in zip(tensors, kinds, strict=True)
            ]
    return state


def _tensors(values: Array, shapes: Array) -> Iterator[torch.Tensor]:
    """`shapes` has each tensor's number of axes, and then their sizes."""
    sizes, start = iter(shapes.tolist()), 0
    for axes in sizes:
        shape = [next(sizes) for _ in range(axes)]
        yield torch.from_numpy(values[start : (start := start + math.prod(shape))].reshape(shape))


def _joined(tensors: list[torch.Tensor], empty: Any, reduction: Any) -> Any:
    """Joins the workers' states as TorchMetrics joins those of several devices."""
    if isinstance(empty, list):
        return tensors
    if len(tensors) == 1:
        return tensors[0]
    if getattr(reduction, "__name__", "") == "dim_zero_cat":
        return reduction(tensors)
    stacked = torch.stack(torch.broadcast_tensors(*tensors))
    return stacked if reduction is None else reduction(stacked)
