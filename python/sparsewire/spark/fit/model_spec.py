"""What a task needs to build the model: for training, for scoring and for `transform`."""

from __future__ import annotations

from dataclasses import dataclass

from ...core.tensors import adapt
from ...frameworks.base import Framework, Source
from ...frameworks.settings import Settings
from ...frameworks.signature import Signature
from ..cluster import functions, resources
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
    #: Of the driver's model, to replace those of `model_fn`.
    weights: Address | None = None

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
        if self.weights:
            if to_train:
                adapt(local.model)  # notes which buffers start infinite, as the driver has
            with self.weights.open() as file:
                local.read_weights(file)
        return local, settings
