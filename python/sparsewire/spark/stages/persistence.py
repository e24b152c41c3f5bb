"""Saves and loads stages, at any path that Spark's Hadoop configuration can reach.

A stage is a folder. `metadata` is Spark's usual JSON, with one more key, "sparsewire": the format's version, the
user's functions as base64 pickles, and the stage's own state. A model also has a file of weights, and perhaps others,
which "files" lists. An estimator that starts from a fitted model has that in the folder `init_from`.
"""

from __future__ import annotations

import base64
import json
import tempfile
import warnings
from pathlib import Path
from typing import Any, ClassVar

from pyspark.ml import Model
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLReader, MLWritable, MLWriter

from ...core.errors import SparsewireError
from ..cluster import functions
from ..cluster.session import Connect, session_of
from ..data.selection import is_frame

FORMAT_VERSION = 2


class Persistent(MLReadable[Any], MLWritable):
    """A stage overrides the three hooks if it has more than its Params."""

    #: The name of the file of weights.
    _WEIGHTS: ClassVar[str] = "weights"

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Any]:
        return _Reader(cls)

    def _state(self) -> dict[str, Any]:
        return {}

    def _save_files(self, weights: Path) -> None:
        """Writes that file, if the stage has weights, and any others beside it."""

    @classmethod
    def _restore(cls, settings: dict[str, Any], state: dict[str, Any], weights: Path | None) -> Any:
        return cls()


class _Writer(MLWriter):
    def __init__(self, stage: Any) -> None:
        super().__init__()
        self._stage = stage

    def _handleOverwrite(self, path: str) -> None:
        if isinstance(session_of(self.sparkSession), Connect):  # which can delete a folder only by writing over it
            self.sparkSession.createDataFrame([], "value string").write.mode("overwrite").text(path)
        else:
            super()._handleOverwrite(path)

    def saveImpl(self, path: str) -> None:
        if isinstance(session_of(self.sparkSession), Connect) and not str(path).startswith("/"):
            raise ValueError(f"Spark Connect saves only to an absolute path on its default file system, got {path!r}")
        settings = {param.name: value for param, value in self._stage._paramMap.items() if param.name != "callbacks"}
        if is_frame(settings.get("validation")):
            del settings["validation"]
            warnings.warn("a validation DataFrame is not saved: set validation again after loading", stacklevel=1)
        start = settings.pop("init_from") if isinstance(settings.get("init_from"), Model) else None
        packed = functions.pack({name: value for name, value in settings.items() if not _is_json(value)})
        with tempfile.TemporaryDirectory() as scratch:
            weights = Path(scratch, self._stage._WEIGHTS)
            self._stage._save_files(weights)
            ours = {
                "format": FORMAT_VERSION,
                "functions": {name: base64.b64encode(data).decode() for name, data in packed.items()},
                "state": self._stage._state(),
                "weights": weights.exists(),
                "files": sorted(file.name for file in Path(scratch).iterdir() if file != weights),
                "init_from": start is not None,
            }
            plain = {name: value for name, value in settings.items() if name not in packed}
            # First, because it refuses a path that is in use.
            DefaultParamsWriter.saveMetadata(self._stage, path, anchor(self), {"sparsewire": ours}, plain)
            for file in Path(scratch).iterdir():
                session_of(self.sparkSession).upload(file, str(path))
        if start is not None:
            start.write().session(self.sparkSession).save(f"{path}/init_from")


class _Reader(MLReader[Any]):
    def __init__(self, cls: type[Persistent]) -> None:
        super().__init__()
        self._cls = cls

    def load(self, path: str) -> Any:
        functions.refuse_inside_model_fn(path)
        metadata = DefaultParamsReader.loadMetadata(str(path), anchor(self))
        if metadata["class"].rpartition(".")[2] != self._cls.__name__ or "sparsewire" not in metadata:
            raise SparsewireError(f"{path} holds a {metadata['class']}, not a {self._cls.__name__}")
        ours = metadata["sparsewire"]
        if ours["format"] > FORMAT_VERSION:
            raise SparsewireError(
                f"{path} has format {ours['format']}, and this Sparsewire reads up to {FORMAT_VERSION}: upgrade it"
            )
        packed = {name: base64.b64decode(text) for name, text in ours["functions"].items()}
        settings = metadata["paramMap"] | functions.unpack(packed)
        if ours.get("init_from"):
            settings["init_from"] = DefaultParamsReader.loadParamsInstance(f"{path}/init_from", anchor(self))
        with tempfile.TemporaryDirectory() as scratch:
            weights = Path(scratch, self._cls._WEIGHTS) if ours["weights"] else None
            _fetch(
                self.sparkSession, str(path), [weights.name, *ours.get("files", [])] if weights else [], Path(scratch)
            )
            stage = self._cls._restore(settings, ours["state"], weights)
        stage._resetUid(metadata["uid"])
        return stage.setParams(**settings)


def _fetch(spark: Any, path: str, names: list[str], folder: Path) -> None:
    for name in names:
        if not session_of(spark).download(path, folder / Path(name).name):
            raise SparsewireError(f"{path} has no {name}: it was not saved or copied whole")


def saved_state(path: str, spark: Any, folder: Path) -> dict[str, Any]:
    """Reads a saved stage's own state, and fetches the files beside its weights. It runs none of its pickles.

    A folder with only weights has neither.
    """
    try:
        metadata = DefaultParamsReader.loadMetadata(path, anchor(_Reader(Persistent).session(spark)))
    except Exception:
        return {}
    _fetch(spark, path, metadata["sparsewire"].get("files", []), folder)
    return dict(metadata["sparsewire"]["state"])


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def anchor(user: MLReader[Any] | MLWriter) -> Any:
    """Spark 3.5 reads and writes metadata through a context, and Spark Connect has only a session."""
    return user.sparkSession if isinstance(session_of(user.sparkSession), Connect) else user.sc
