"""The rows of a module's layers for raw ids: in a saved model, and to start a fit from."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path
from typing import Any

import torch

from ...core.keyed.table_file import TableFile, link_or_copy
from .embeddings import ROWS, tables_of


def _beside(weights: Path, table: str) -> Path:
    return weights.with_name(f"table-{hashlib.sha256(table.encode()).hexdigest()[:16]}.rows")


def save(module: torch.nn.Module, weights: Path) -> None:
    for name, table in tables_of(module).items():
        link_or_copy(table.file().path, _beside(weights, name))


def load(module: torch.nn.Module, source: Path | torch.nn.Module, state: dict[str, Any]) -> list[str]:
    """Takes each table out of a state dict, or else from its source. Returns the tables that neither has."""
    lacking, theirs = [], {} if isinstance(source, Path) else tables_of(source)
    for name, table in tables_of(module).items():
        if (rows := state.pop(key := f"{name}.{ROWS}".lstrip("."), None)) is not None:
            table.load(TableFile.from_bytes(rows.numpy()), name)
        elif name in theirs:
            table.load(theirs[name].file(), name)
        elif isinstance(source, Path) and (file := _beside(source, name)).exists():
            table.load(TableFile.made_by(functools.partial(link_or_copy, file)).checked(), name)
        else:
            lacking.append(key)
    return lacking
