"""A digest of functions, models and settings that is the same in every process that has the same ones.

A pickle will not do. It names an imported function without its code, and holds paths and the order of sets.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import logging
import re
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from ...core.keyed.table import KeyedTable

_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(...), range, PurePath, np.dtype)
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
#: What Python, or pickling a class, puts into it.
_CLASS_NOTES = re.compile(
    r"__(module|qualname|doc|dict|weakref|firstlineno|slotnames|static_attributes|annotat\w+)__|_abc_"
)
#: Keras numbers these across a process.
_KERAS_NAMES = ("name", "shared_object_id")


def digest(value: Any) -> str:
    return _Digester().of(value).hex()


def is_torch_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _from_library(module: str | None) -> bool:
    """Installed code is known by its name, so that a run goes on after an upgrade."""
    if module in (None, "__main__"):
        return False
    if (package := str(module).partition(".")[0]) == "sparsewire" or package in sys.stdlib_module_names:
        return True
    return str(getattr(sys.modules.get(package), "__file__", None)).startswith(_LIBRARIES)


class _Digester:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, bytes]] = {}  # holding a value keeps its id from being used again

    def of(self, value: Any) -> bytes:
        if isinstance(value, _PLAIN):
            return hashlib.sha256(repr(value).encode(errors="backslashreplace")).digest()
        if id(value) not in self._known:
            self._known[id(value)] = value, b"cycle"
            total = hashlib.sha256()
            for part in self._parts(value):
                total.update(self.of(part))
            self._known[id(value)] = value, total.digest()
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        torch = sys.modules.get("torch")
        if type(value) in (list, tuple):
            yield from value
        elif isinstance(value, (set, frozenset)):
            yield from sorted(map(self.of, value))
        elif isinstance(value, (dict, types.MappingProxyType)):
            yield from sorted(self.of(key) + self.of(item) for key, item in value.items())
        elif isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
            yield from (value.dtype, value.shape, hashlib.sha256(np.ravel(value).view(np.uint8).data).digest())
        elif torch and isinstance(value, torch.Tensor):
            yield from _tensor(value, torch)
        elif isinstance(value, KeyedTable):  # whose pickle would hold all its rows
            yield from (value.spec, value.file().size, value.file().checksum)
        elif isinstance(value, types.FunctionType):
            yield from _function(value)
        elif isinstance(value, types.CodeType):
            yield from _code(value)
        elif isinstance(value, type):
            yield from _class(value)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, (staticmethod, classmethod, functools.cached_property, property)):
            yield from (getattr(value, name, None) for name in ("__func__", "func", "fget"))
        elif isinstance(value, (types.ModuleType, types.BuiltinFunctionType)):
            yield value.__name__
        else:
            yield type(value)
            yield from _object(value)


def _tensor(tensor: Any, torch: Any) -> Iterator[Any]:
    yield str(tensor.dtype), tensor.requires_grad
    with contextlib.suppress(RuntimeError, ValueError, TypeError):  # it has no values, or none that can be read
        plain = tensor.detach().cpu()
        if plain.layout != torch.strided:
            yield (plain := plain.to_sparse_coo().coalesce()).indices()
            plain = plain.values()
        yield tuple(tensor.shape), plain.contiguous().reshape(-1).view(torch.uint8).numpy()


def _function(function: types.FunctionType) -> Iterator[Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is empty
            cells[name] = cell.cell_contents
    if _from_library(function.__globals__.get("__name__")):
        yield function.__module__, function.__qualname__
        # What a library has wrapped, or has been given. The rest of its closures is its own business.
        yield [v for v in cells.values() if isinstance(v, (*_PLAIN, types.FunctionType)) or is_torch_module(v)]
        yield getattr(function, "__wrapped__", None)
    else:
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        yield from _read_by(function.__code__, function.__globals__, cells)


def _steps(code: types.CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]


def _code(code: types.CodeType) -> Iterator[Any]:
    """Leaves out its docstring, where it was written, and the names of the classes around it."""
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for step in _steps(code):
        jumps = step.opcode in dis.hasjrel or step.opcode in dis.hasjabs
        yield from (step.opname, step.arg if jumps else step.argval)


def _read_by(code: types.CodeType, names: Mapping[str, Any], cells: Mapping[str, Any]) -> Iterator[Any]:
    """Of `args.width` or `config["width"]` it yields just that, since another entry may be the epochs."""
    steps = _steps(code)
    for i, step in enumerate(steps):
        scope = cells if step.opname == "LOAD_DEREF" else names
        if isinstance(step.argval, types.CodeType):
            inherited = {name: value for name, value in cells.items() if name in step.argval.co_freevars}
            yield from _read_by(step.argval, names, inherited)
        elif step.opname in _LOADS and step.argval in scope:
            yield _narrowed(scope[step.argval], steps, i + 1)


def _narrowed(value: Any, steps: list[dis.Instruction], at: int) -> Any:
    while at + 1 < len(steps) and not (isinstance(value, types.ModuleType) and _from_library(value.__name__)):
        step, then = steps[at : at + 2]
        subscript = step.opname == "LOAD_CONST" and (then.opname == "BINARY_SUBSCR" or then.argrepr == "[]")
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in getattr(value, "__dict__", ()):
            if isinstance(value, type) and not isinstance(vars(value)[step.argval], _PLAIN):
                break  # a method may use all of its class
            value, at = vars(value)[step.argval], at + 1
        elif subscript and type(value) is dict and isinstance(step.argval, str) and step.argval in value:
            value, at = value[step.argval], at + 2
        else:
            break
    return value


def _class(kind: type) -> Iterator[Any]:
    yield kind.__name__
    if _from_library(kind.__module__):
        yield kind.__module__.partition(".")[0]
    else:
        yield kind.__bases__
        yield {name: value for name, value in vars(kind).items() if not _CLASS_NOTES.match(name)}


def _object(value: Any) -> Iterator[Any]:
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if is_torch_module(value):
        yield from _torch_module(value)
    elif "keras" in packages and hasattr(value, "get_config"):
        yield from _keras_object(value)
    elif not (isinstance(value, logging.Logger) or packages & {"pyspark", "py4j", "threading", "_io"}):
        try:  # its state as a pickle would hold it
            reduced = value.__reduce_ex__(4)
        except Exception:
            return
        yield reduced if isinstance(reduced, str) else list(map(_lasting, reduced[1:]))


def _lasting(state: Any) -> Any:
    """An object may keep its `hash`, as a Hugging Face configuration does, and that differs in each process."""
    if isinstance(state, dict):
        return {key: item for key, item in state.items() if not (type(item) is int and str(key).endswith("_hash"))}
    return list(state) if isinstance(state, Iterator) else state


def _torch_module(module: Any) -> Iterator[Any]:
    if (inner := module._modules.get("_orig_mod") if isinstance(module._modules, dict) else None) is not None:
        yield inner
    elif hasattr(module, "_c"):  # TorchScript
        yield from (getattr(module, "code", None), dict(module.state_dict()), list(module.children()))
    else:  # hooks are numbered across a process
        yield {
            name: list(v.values()) if "_hooks" in name and isinstance(v, dict) else v
            for name, v in vars(module).items()
        }
        yield list(module._modules)


def _keras_object(value: Any) -> Iterator[Any]:
    layers = value._flatten_layers() if hasattr(value, "_flatten_layers") else [value]
    for layer in layers:
        yield type(layer)
        if not getattr(layer, "_layers", None):
            with contextlib.suppress(Exception):  # a user's layer need not have one
                yield _unnamed(layer.get_config())
    yield from (np.asarray(variable.numpy()) for variable in getattr(value, "weights", ()))
    if getattr(value, "compiled", False):
        yield from (value.optimizer, value.loss)


def _unnamed(config: Any) -> Any:
    if isinstance(config, dict):
        return {key: _unnamed(item) for key, item in config.items() if key not in _KERAS_NAMES}
    return [_unnamed(item) for item in config] if isinstance(config, (list, tuple)) else config
