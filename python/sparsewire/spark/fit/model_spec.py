"""What a task needs to build the model: for training, for scoring and for `transform`."""

from __future__ import annotations

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import SparsewireError
from ...core.keyed.table_file import TableFile
from ...core.tensors import adapt
from ...frameworks.base import Framework, Source
from ...frameworks.settings import Settings
from ...frameworks.signature import Signature
from ..cluster import functions, resources, shipping
from ..cluster.parcels import Address

#: The settings that stay on the driver.
_OWN = ("callbacks", "validation", "init_from")


@dataclass(frozen=True)
class ModelSpec:
    framework: type[Framework]
    settings: dict[str, bytes]
    signature: Signature
    #: The column that marks validation rows, which follows the signature's.
    mark: Source | None = None
    #: Those of the driver's model, to be read in turn over what `model_fn` builds.
    weights: Sequence[Address] = ()
    #: The digests of the tensors that are in none of those, since `model_fn` builds them.
    built: Mapping[str, str] = field(default_factory=dict)
    #: The rows of each table of raw ids. A worker has none, since it gets them from the shards.
    tables: Mapping[str, Address] = field(default_factory=dict)

    @classmethod
    def of(cls, framework: type[Framework], settings: Settings, signature: Signature) -> ModelSpec:
        return cls(framework, functions.pack({k: v for k, v in vars(settings).items() if k not in _OWN}), signature)

    @property
    def sources(self) -> list[Source]:
        return [*self.signature.sources, *filter(None, [self.mark])]

    def unpacked(self) -> Settings:
        return Settings(**functions.unpack(self.settings))

    def open(self, *, to_train: bool = False) -> tuple[Framework, Settings]:
        """Builds the model in a task, on the cores and the GPU that Spark gave it."""
        settings = self.unpacked()
        local = self.framework(settings, self.signature, *resources.claim(settings.device))
        if self.weights and to_train:
            adapt(local.model)  # notes which buffers start infinite, as the driver has
        for address in self.weights:
            with address.open() as file:
                local.read_weights(file)
        for name, address in self.tables.items():
            with address.open() as file:
                local.keyed(local.model)[name].load(TableFile(file), name)
        self._check_built(local.model)
        return local, settings

    def _check_built(self, model: Any) -> None:
        own = self.framework.digests(model) if self.built else {}
        for name, digest in self.built.items():
            if name not in own or own[name].text != digest:
                raise SparsewireError(
                    f'model_fn builds tensor "{name}" otherwise on host {socket.gethostname()} than it did on the '
                    f"driver and the first executors: give all the same source, or set {shipping.SHIP}=always"
                )
