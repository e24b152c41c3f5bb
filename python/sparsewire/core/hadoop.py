"""The file systems of a Spark driver's JVM, for this process and for its agent, whose end is internal/storage."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

_OWN_CLIENTS_SETTINGS = r"^fs\.s3a\."  # for a JVM without an S3 client
_KINDS = {
    "FileNotFoundException": "missing",
    "UnsupportedFileSystemException": "scheme",
    "ClassNotFoundException": "scheme",
}


def spark_context() -> Any:
    """Returns the active one, if this process is a classic Spark driver."""
    return getattr(getattr(sys.modules.get("pyspark"), "SparkContext", None), "_active_spark_context", None)


@contextlib.contextmanager
def lent(checkpoint_dir: str) -> Iterator[dict[str, Any]]:
    """Yields a job's `hadoop`. An agent that starts in the block inherits its `socket`, and is served until it ends.

    It may hold keys, and goes only down the agent's pipe.
    """
    if (context := spark_context()) is None or ":" not in checkpoint_dir + os.environ.get("SPARSEWIRE_HISTORY", ""):
        yield {}
        return
    files = Files(context)
    ours, theirs = socket.socketpair()
    threading.Thread(target=_serve, args=(ours, files), name="sparsewire-files", daemon=True).start()
    with theirs:
        yield {"conf": dict(files.conf.getValByRegex(_OWN_CLIENTS_SETTINGS)), "socket": theirs.fileno()}


class Files:
    """Hadoop's FileSystem, with the settings of the calling thread's session, or else those of `session`."""

    def __init__(self, context: Any, session: Any = None) -> None:
        if sql := sys.modules.get("pyspark.sql"):
            session = sql.SparkSession.getActiveSession() or session
        self._jvm = context._jvm
        self.conf = (
            session._jsparkSession.sessionState().newHadoopConf() if session else context._jsc.hadoopConfiguration()
        )

    def _find(self, *parts: str) -> tuple[Any, Any]:
        path = self._jvm.org.apache.hadoop.fs.Path(*parts)
        return path.getFileSystem(self.conf), path

    def _local(self, file: str) -> Any:
        return self._jvm.org.apache.hadoop.fs.Path(self._jvm.java.io.File(file).toURI())

    def open(self, folder: str) -> None:
        self._find(folder)

    def create(self, folder: str) -> None:
        system, path = self._find(folder)
        private = self._jvm.org.apache.hadoop.fs.permission.FsPermission("700")
        if not (system.isDirectory(path) or system.mkdirs(path, private)):
            raise OSError(f"cannot create {folder}")

    def list(self, folder: str) -> list[str]:
        system, path = self._find(folder)
        return [status.getPath().getName() for status in system.listStatus(path)]

    def exists(self, folder: str, name: str) -> bool:
        system, path = self._find(folder, name)
        return bool(system.exists(path))

    def remove(self, folder: str, name: str) -> None:
        system, path = self._find(folder, name)
        if not system.delete(path, False) and system.exists(path):
            raise OSError(f"cannot delete {path.toString()}")

    def get(self, folder: str, name: str, file: str) -> None:
        system, path = self._find(folder, name)
        system.copyToLocalFile(False, path, self._local(file), True)

    def put(self, folder: str, name: str, file: str) -> None:
        """The file appears whole, or not at all. FileSystem cannot rename over one, so that is removed first."""
        system, path = self._find(folder, name)
        system.copyFromLocalFile(False, True, self._local(file), draft := path.suffix(".partial"))
        self.remove(folder, name)
        if not system.rename(draft, path):
            raise OSError(f"cannot rename {draft.toString()}")


def _serve(connection: socket.socket, files: Files) -> None:
    with connection, connection.makefile("rb") as lines, contextlib.suppress(OSError):  # the agent has ended
        for call in map(json.loads, lines):
            arguments = [call[name] for name in ("folder", "name", "file") if call[name]]
            try:
                answer = {"names": getattr(files, call["op"])(*arguments)}
            except Exception as error:
                answer = _failure(error)
            connection.sendall(json.dumps(answer | {"id": call["id"]}).encode() + b"\n")


def _failure(error: Exception) -> dict[str, Any]:
    """Keeps the first line of a Java exception, which names its class and that of its cause."""
    try:
        text = error.java_exception.toString()  # type: ignore[attr-defined]
    except Exception:  # it is not Java's, or the JVM has gone
        text = f"{type(error).__name__}: {error}"
    line = text.partition("\n")[0]
    return {"error": line, "kind": next((kind for name, kind in _KINDS.items() if name in line), "")}
