"""Finds out what the executors have, and sends them Sparsewire if they lack this version.

The inner functions here travel by value and run where Sparsewire may be absent, so they import all that they use.
"""

from __future__ import annotations

import json
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pyspark import SparkFiles, cloudpickle
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...core import binary
from ...core.archive import fingerprint, pack, platform_of
from ...core.errors import SparsewireError
from .query import Query
from .session import Isolated, Session

SHIP, _BINARY = "spark.sparsewire.ship", "spark.sparsewire.binary"
_MOST_PROBES = 256
_PATIENT_SECONDS = 20
#: For a Spark job that may wait for executors or for a download, unless `timeout` is set.
MOST_SECONDS = 3600
_NEEDED = ("numpy", "pandas", "pyarrow")

_packages: weakref.WeakKeyDictionary[Session, ExecutorPackage] = weakref.WeakKeyDictionary()
_probing = threading.Lock()


class ExecutorPackage:
    """The archive of Sparsewire that a session's executors were sent, if any, and what they have installed."""

    def __init__(self, session: Session) -> None:
        # The application's own modules lie one folder above an isolated session's files.
        self._outer = ["", *session.spark.sparkContext._python_includes] if isinstance(session, Isolated) else []
        self.installed: set[str] = set()
        self.archive: str | None = None
        self.archive_bytes = 0

    def task(self, name: str, function: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
        """Returns `function` in a form that any executor can load. Spark's UI shows the name."""
        archive, outer, pickled = self.archive, self._outer, cloudpickle.dumps(function)

        def task(batches: Any) -> Iterator[Any]:
            import importlib.util
            import pickle
            import sys
            from pathlib import Path

            from pyspark import SparkFiles

            root = Path(SparkFiles.getRootDirectory()).absolute()
            sys.path += [path for name in outer if (path := str(root.parent / name)) not in sys.path]
            if archive:
                path = str(root / archive if (root / archive).exists() else root.parent / archive)  # as in `find`
                if not (getattr(sys.modules.get("sparsewire"), "__file__", None) or "").startswith(path):
                    for module in [module for module in sys.modules if module.partition(".")[0] == "sparsewire"]:
                        del sys.modules[module]  # a reused Python worker may have imported another version
                    sys.path.insert(0, path)
            elif "sparsewire" not in sys.modules and not importlib.util.find_spec("sparsewire"):
                raise ModuleNotFoundError(f"this executor lacks Sparsewire, which others have: set {SHIP}=always")
            yield from pickle.loads(pickled)(batches)

        task.__name__ = name
        return task


def find(name: str) -> Path:
    """Returns, in a task, a file that its session has sent."""
    path = Path(SparkFiles.get(name))
    return path if path.exists() else path.parent.parent / name


def ships_always(session: Session) -> bool:
    """Whether later executors may lack what those of now have."""
    if (ship := session.spark.conf.get(SHIP, None) or "auto") not in ("auto", "always"):
        raise ValueError(f'{SHIP} must be "auto" or "always", got {ship!r}')
    return ship == "always"


def on_each_slot(session: Session) -> DataFrame:
    """Returns a row for each task that can run at once, in a partition of its own."""
    tasks = min(_MOST_PROBES, session.slots())
    rows: DataFrame = session.spark.range(tasks, numPartitions=tasks)
    return rows


def prepare(session: Session, packages: Sequence[str], seconds: float | None = None) -> ExecutorPackage:
    """Raises SparsewireError for an executor that cannot run the job. Executors are asked once a session."""
    with _probing:
        package = _packages.setdefault(session, ExecutorPackage(session))
        if unknown := sorted({*_NEEDED, *packages} - package.installed):
            always = ships_always(session)
            executors = _probe(session, unknown, seconds or MOST_SECONDS)
            for executor in executors:
                if executor["missing"]:
                    raise SparsewireError(
                        f"{executor['python']} on host {executor['host']} lacks {' and '.join(executor['missing'])}: "
                        "install it there, or point spark.pyspark.python to an environment that has it"
                    )
            program = Path((given := session.spark.conf.get(_BINARY, None)) or binary.path())
            # A build that the user has chosen may differ in more than its version.
            chosen = given and program.is_file() and {e["platform"] for e in executors} == {platform_of(program)}
            needy = chosen or always or any(e["fingerprint"] != fingerprint() for e in executors)
            if needy and not package.archive:
                archive = _ship(session, executors, program)
                package.archive, package.archive_bytes = archive.name, archive.stat().st_size
            package.installed.update(unknown)
        return package


def _probe(session: Session, packages: Sequence[str], seconds: float) -> list[dict[str, Any]]:
    def sparsewire_probe(_: int) -> str:
        import importlib.util
        import json
        import platform
        import socket
        import sys

        try:
            fingerprint = importlib.import_module("sparsewire.core.archive").fingerprint()
        except Exception:  # absent, of another version, or for another CPU
            fingerprint = None
        return json.dumps(
            {
                "host": socket.gethostname(),
                "python": sys.executable,
                "platform": f"{sys.platform}/{platform.machine().replace('arm64', 'aarch64')}",
                "fingerprint": fingerprint,
                "missing": [package for package in packages if not importlib.util.find_spec(package)],
            }
        )

    ask = F.udf(sparsewire_probe, "string", useArrow=False)  # Arrow is among the things in question
    with Query(session, on_each_slot(session).select(ask("id"))) as query:
        if not query.wait(min(seconds, _PATIENT_SECONDS)):
            print("sparsewire: waiting for Spark to provide an executor with a free slot", file=sys.stderr)
            if not query.wait(max(0, seconds - _PATIENT_SECONDS)):
                raise SparsewireError(f"Spark ran no task in {seconds:.0f} s: check its queue, or raise timeout")
        return [json.loads(answer) for (answer,) in query.rows()]


def _ship(session: Session, executors: Sequence[dict[str, Any]], program: Path) -> Path:
    if not program.is_file():
        raise SparsewireError(f"{_BINARY} is {program}, which is not a file on the driver's host")
    platform = platform_of(program)
    for executor in executors:
        if executor["platform"] != platform:
            raise SparsewireError(
                f"host {executor['host']} is {executor['platform']}, but the binary to be sent is for {platform}: "
                f"install this version of Sparsewire on the executors, or set {_BINARY} to a build for them"
            )
    archive = pack(session.folder, program)
    # `sparsewire submit` may have sent one of the same name, which Spark would refuse to replace.
    session.send(archive := archive.rename(archive.with_stem(f"{archive.stem}-job")))
    return archive
