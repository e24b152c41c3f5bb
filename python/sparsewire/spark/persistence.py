"""Saves and loads stages, at any path that Spark's Hadoop configuration can reach.

A stage is a folder. `metadata` is Spark's usual JSON, with one more key, "sparsewire": the format's version, the
user's functions as base64 pickles, and the stage's own state. A model also has `weights.safetensors`.
"""

from __future__ import annotations

import base64
import tempfile
from pathlib import Path
from typing import Any

from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession

from .._errors import SparsewireError
from . import functions

FORMAT_VERSION = 1
_WEIGHTS = "weights.safetensors"


class Persistent(MLReadable[Any], MLWritable):
    """A stage overrides the three hooks if it has more than its Params."""

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Any]:
        return _Reader(cls)

    def _state(self) -> dict[str, Any]:
        return {}

    def _save_weights(self, path: Path) -> None:
        """Writes the file, if the stage has weights."""

    @classmethod
    def _restore(cls, settings: dict[str, Any], state: dict[str, Any], weights: Path | None) -> Any:
        return cls()


class _Writer(MLWriter):
    def __init__(self, stage: Any) -> None:
        super().__init__()
        self._stage = stage

    def saveImpl(self, path: str) -> None:
        settings = {param.name: value for param, value in self._stage._paramMap.items()}
        packed = functions.pack({name: value for name, value in settings.items() if callable(value)})
        with tempfile.TemporaryDirectory() as scratch:
            weights = Path(scratch, _WEIGHTS)
            self._stage._save_weights(weights)
            ours = {
                "format": FORMAT_VERSION,
                "functions": {name: base64.b64encode(data).decode() for name, data in packed.items()},
                "state": self._stage._state(),
                "weights": weights.exists(),
            }
            plain = {name: value for name, value in settings.items() if name not in packed}
            # First, because it refuses a path that is in use.
            DefaultParamsWriter.saveMetadata(self._stage, path, self.sc, {"sparsewire": ours}, plain)
            if weights.exists():
                filesystem, remote, local = _hadoop(self.sparkSession, path, weights)
                filesystem.copyFromLocalFile(False, True, local, remote)


class _Reader(MLReader[Any]):
    def __init__(self, cls: type[Persistent]) -> None:
        super().__init__()
        self._cls = cls

    def load(self, path: str) -> Any:
        metadata = DefaultParamsReader.loadMetadata(str(path), self.sc)
        if metadata["class"].rpartition(".")[2] != self._cls.__name__ or "sparsewire" not in metadata:
            raise SparsewireError(f"{path} holds a {metadata['class']}, not a {self._cls.__name__}")
        ours = metadata["sparsewire"]
        if ours["format"] > FORMAT_VERSION:
            raise SparsewireError(
                f"{path} has format {ours['format']}, and this Sparsewire reads up to {FORMAT_VERSION}: upgrade it"
            )
        packed = {name: base64.b64decode(text) for name, text in ours["functions"].items()}
        settings = metadata["paramMap"] | functions.unpack(packed)
        with tempfile.TemporaryDirectory() as scratch:
            weights = Path(scratch, _WEIGHTS) if ours["weights"] else None
            if weights:
                filesystem, remote, local = _hadoop(self.sparkSession, str(path), weights)
                if not filesystem.exists(remote):
                    raise SparsewireError(f"{path} has no {_WEIGHTS}: it was not saved or copied whole")
                filesystem.copyToLocalFile(False, remote, local, True)
            stage = self._cls._restore(settings, ours["state"], weights)
        stage._resetUid(metadata["uid"])
        return stage.setParams(**settings)


def _hadoop(spark: SparkSession, folder: str, file: Path) -> tuple[Any, Any, Any]:
    """Returns the folder's file system, and Hadoop's paths to the weights in it and to a local file."""
    jvm: Any = spark._jvm
    make_path = jvm.org.apache.hadoop.fs.Path
    remote = make_path(folder, _WEIGHTS)
    filesystem = remote.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
    return filesystem, remote, make_path(str(file)).makeQualified(jvm.java.net.URI("file:///"), make_path("/"))
