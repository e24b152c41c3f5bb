"""A module's state in files: for executors, in a saved model, and to start a fit from."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ...core.tensors import OPAQUE
from ..base import Digest, Moved, old_rows
from . import attributes, building, extra_state, table_files
from .embeddings import without_rows

WEIGHTS, ATTRIBUTES = "weights.safetensors", "attributes.safetensors"  # the files of a saved model
_EXTRA = "sparsewire.extra_state"  # in a safetensors file's metadata
_TRIAL_BUILDS = 2
_CHECKSUM = "sparsewire.sha256"  # in a checkpoint


def _plain_name(name: str) -> str:
    return name.replace("_orig_mod.", "")


@without_rows()
def _split(module: torch.nn.Module) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Returns the tensors, and the rest as text. State that has no text cannot have changed since `model_fn`."""
    state = {_plain_name(name): value for name, value in module.state_dict().items()}
    tensors = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
    texts = {name: extra_state.dumps(value) for name, value in state.items() if name not in tensors}
    return tensors, {name: text for name, text in texts.items() if not text.startswith(OPAQUE)}


def _joined(tensors: Mapping[str, torch.Tensor], texts: Mapping[str, str]) -> dict[str, Any]:
    return {**tensors, **{name: extra_state.loads(text) for name, text in texts.items()}}


def _split_attributes(module: torch.nn.Module) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    found = attributes.read(module)
    tensors = {name: v.detach() for name, v in found.items() if isinstance(v, torch.Tensor)}
    return tensors, {name: extra_state.dumps(value) for name, value in found.items() if name not in tensors}


def digests(module: torch.nn.Module) -> dict[str, Digest]:
    known: dict[Any, Digest] = {}  # tied tensors are read once

    def digest(tensor: torch.Tensor) -> Digest:
        if (key := (tensor.data_ptr() or id(tensor), tensor.dtype, tensor.shape, tensor.stride())) not in known:
            text = (
                f"{tensor.dtype} {tuple(tensor.shape)} {hashlib.sha256(extra_state.bytes_of(tensor).data).hexdigest()}"
            )
            known[key] = Digest(text, tensor.nbytes)
        return known[key]

    return {name: digest(t) for name, t in _split(module)[0].items() if _is_dense(t) and not t.is_quantized}


def write_for_executors(module: torch.nn.Module, path: Path, without: Collection[str] = ()) -> None:
    tensors, texts = _split(module)
    kept = {name: tensor for name, tensor in tensors.items() if name not in without}
    with path.open("wb") as file:  # given a path, PyTorch would write its name into the file
        torch.save(((kept, texts), _split_attributes(module), sorted(without)), file)


def read_on_executor(module: torch.nn.Module, path: Path) -> None:
    state, others, left_out = torch.load(str(path), map_location="cpu", weights_only=True, mmap=True)
    _assign_all(module, _joined(*state), frozenset(left_out))
    attributes.write(module, _joined(*others))


def save(module: torch.nn.Module, path: Path) -> None:
    """The state dict has a file to itself, so that it loads into a plain module."""
    import safetensors.torch  # which executors need not have

    tensors, texts = _split(module)
    holder: Any = SimpleNamespace(state_dict=lambda: tensors)
    safetensors.torch.save_model(holder, str(path), {_EXTRA: json.dumps(texts)} if texts else None)
    table_files.save(module, path)
    tensors, texts = _split_attributes(module)
    if tensors or texts:
        own = {name: tensor.to_dense().contiguous().clone() for name, tensor in tensors.items()}
        safetensors.torch.save_file(own, path.with_name(ATTRIBUTES), {_EXTRA: json.dumps(texts)})


def load(module: torch.nn.Module, path: Path) -> None:
    _assign_all(module, _read_safetensors(path))
    if lacking := table_files.load(module, path, {}):
        raise RuntimeError(f"model_fn builds another model than the weights are of: see {_some(lacking)}")
    attributes.write(module, _in_layouts(_attributes_beside(path), attributes.read(module)))


def _attributes_beside(path: Path) -> dict[str, Any]:
    ours = path.name == WEIGHTS and path.with_name(ATTRIBUTES).exists()
    return _read_safetensors(path.with_name(ATTRIBUTES)) if ours else {}


def _in_layouts(values: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The file holds dense tensors alone."""
    layouts = {name: v.layout for name, v in own.items() if isinstance(v, torch.Tensor) and not _is_dense(v)}
    return {name: v.to_sparse(layout=layouts[name]) if name in layouts else v for name, v in values.items()}


def _read_safetensors(path: Path) -> dict[str, Any]:
    import safetensors

    with safetensors.safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys() if name != _CHECKSUM}  # noqa: SIM118
        return _joined(tensors, json.loads((file.metadata() or {}).get(_EXTRA, "{}")))


@without_rows()
def start_from(module: torch.nn.Module, source: Any, moved: Moved) -> None:
    if isinstance(source, Path):
        try:
            is_safetensors = source.suffix == ".safetensors"
            state = _read_safetensors(source) if is_safetensors else torch.load(source, "cpu", weights_only=True)
        except Exception as error:
            raise ValueError(f"init_from: {source.name} is not a whole file of weights alone: {error}") from None
        if not isinstance(state, Mapping):
            raise ValueError(f"init_from: {source.name} holds a {type(state).__name__}, not a state dict")
        state = next((state[key] for key in ("state_dict", "model_state_dict") if key in state), state)
        others = _attributes_beside(source)
    elif isinstance(source, torch.nn.Module):
        state, others = source.state_dict(), attributes.read(source)
    else:
        raise ValueError(f"init_from must hold a torch.nn.Module, got a {type(source).__name__}")
    own, state = attributes.read(module), {_plain_name(name): value for name, value in state.items()}
    others |= {name: state.pop(name) for name in list(state) if name in own}  # as `sparsewire export` writes them
    attributes.write(module, _learnt_with(module, _in_layouts(others, own), own))
    lacking = table_files.load(module, source, state)
    missing, unused = _assign(module, _with_tables(module, state, moved), "init_from")
    missing += lacking
    if len(unused) == len(state):
        raise ValueError(f"init_from has none of the model's tensors: it has {_some(unused)}, not {_some(missing)}")
    if missing or unused:
        parts = [f"lacks {_some(missing)}, which start as model_fn made them"] if missing else []
        parts += [f"has {_some(unused)}, which the model does not"] if unused else []
        warnings.warn(f"init_from {', and '.join(parts)}", stacklevel=1)


def _learnt_with(module: torch.nn.Module, given: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Picks the attributes that belong to the weights: arrays, and what is random.

    Any other number is a setting, such as a rate or a table's size, which `model_fn` may have changed on purpose.
    """
    differing = {name: value for name, value in given.items() if name in own and not attributes.same(own[name], value)}
    arrays = {name: differing.pop(name) for name, value in list(differing.items()) if hasattr(value, "shape")}
    taken = {name: value for name, value in arrays.items() if value.shape == getattr(own[name], "shape", None)}
    variants = building.variants(module, _TRIAL_BUILDS)
    while differing and (variant := next(variants, None)) is not None:
        drawn = attributes.read(variant)
        taken |= {
            name: differing.pop(name) for name in list(differing) if not attributes.same(own[name], drawn.get(name))
        }
    return taken


def _with_tables(module: torch.nn.Module, state: dict[str, Any], moved: Moved) -> dict[str, Any]:
    """Puts each old row of a table where its id now is. The other rows stay as they were built."""
    kinds = torch.nn.Embedding, torch.nn.EmbeddingBag
    tables = {id(part.weight): part.padding_idx for part in module.modules() if isinstance(part, kinds)}
    places = {id(p): moved[name] for name, p in module.named_parameters() if name in moved}
    for name, table in module.named_parameters(remove_duplicate=False):  # a tied layer has the table under its own name
        old = state.get(name := _plain_name(name))
        if id(table) not in tables or old is None or old.shape[1:] != table.shape[1:]:
            continue
        if id(table) in places or len(old) < len(table):
            rows = torch.as_tensor(old_rows(len(table), len(old), places.get(id(table)), tables[id(table)]))
            state[name] = torch.where(rows[:, None] < 0, table.detach(), old.cpu()[rows.clamp_min(0)].to(table.dtype))
    return state


def _assign_all(module: torch.nn.Module, state: Mapping[str, Any], left_out: Collection[str] = ()) -> None:
    """The weights keep the type that they were saved in."""
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        given = state.get(_plain_name(name))
        if isinstance(given, torch.Tensor) and given.is_floating_point() and given.dtype != tensor.dtype:
            tensor.data = tensor.data.to(given.dtype)
    missing, unused = _assign(module, state, "the weights")
    if (missing := [name for name in missing if _plain_name(name) not in left_out]) or unused:
        raise RuntimeError(f"model_fn builds another model than the weights are of: see {_some(missing + unused)}")


@without_rows()
def _assign(module: torch.nn.Module, state: Mapping[str, Any], origin: str) -> tuple[list[str], list[str]]:
    """Loads by name, and returns the module's tensors that `state` lacks and its entries that the module lacks."""
    given = {_plain_name(name): value for name, value in state.items()}
    own = module.state_dict()
    tensors = {name: value for name, value in own.items() if isinstance(value, torch.Tensor)}
    found = {name: given.pop(_plain_name(name)) for name in own if _plain_name(name) in given}
    for name, _ in module.named_parameters():  # some modules resize their buffers as they load them
        if name in found and found[name].shape != own[name].shape:
            theirs, ours = tuple(found[name].shape), tuple(own[name].shape)
            raise ValueError(f'tensor "{name}" has shape {theirs} in {origin}, but {ours} in the model')
    # A tensor that is tied to another comes with it.
    loaded = {tensors[name].untyped_storage().data_ptr() for name in found if name in tensors and _is_dense(own[name])}
    absent = [name for name in tensors if name not in found]
    missing = [
        name for name in absent if not _is_dense(own[name]) or own[name].untyped_storage().data_ptr() not in loaded
    ]
    own.update(found)
    try:
        module.load_state_dict(own)
    except RuntimeError as error:
        raise ValueError(f"{origin} cannot be loaded into the model: {error}") from None
    return missing, list(given)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided


def _some(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
