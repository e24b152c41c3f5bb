"""Finds the Go binary, and is the `sparsewire` command."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from ._errors import SparsewireError


def path() -> Path:
    binary = Path(__file__).parent / "bin" / "sparsewire"
    if not os.access(binary, os.X_OK):
        raise SparsewireError(f"{binary} is missing or not executable: install Sparsewire with pip, which builds it")
    return binary


def main() -> None:
    os.environ.setdefault("SPARSEWIRE_PYTHON", sys.executable)  # for the benchmark's PyTorch workloads
    os.execv(path(), ["sparsewire", *sys.argv[1:]])
