"""Keeps two module paths importable that the functions in a saved stage may hold."""

from __future__ import annotations

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

#: A function is saved with the paths of the classes that it names, such as Batch and DataError.
MOVED = {
    "sparsewire._errors": ".core.errors",
    "sparsewire.spark.pytorch": ".frameworks.pytorch",
    "sparsewire.spark.pytorch.collate": ".frameworks.pytorch.collate",
}


class _Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__], "sparsewire")


# First, or Python would load a second copy of a module through its moved package's path.
sys.meta_path.insert(0, _Forwarder())
