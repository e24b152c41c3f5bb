"""Brings a model's weights to executors, and takes them back once nothing can ask for them.

Small ones travel with the task. Others are a file that Spark streams to each executor once, past its JVM's memory.
"""

from __future__ import annotations

import contextlib
import hashlib
import tempfile
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark import SparkFiles

from ...core.keyed.table_file import TableFile, link_or_copy
from . import shipping
from .session import Classic, Session

INLINE_BYTES = 1 << 20
_SWEEP_SECONDS, _WITHDRAWAL_SECONDS = 30, 10

_lock = threading.RLock()
_parcels: weakref.WeakValueDictionary[tuple[int, str], Parcel] = weakref.WeakValueDictionary()
#: The parcels that queries read, each with the JVM's weak reference to a part of that query.
_read: list[tuple[Any, Parcel]] = []
_withdrawn: list[str] = []


@dataclass(frozen=True)
class Address:
    """What a task is told of a parcel."""

    name: str
    contents: bytes | None
    #: Earlier files, of which the executor may still have copies.
    withdrawn: tuple[str, ...]

    @contextlib.contextmanager
    def open(self) -> Iterator[Path]:
        for name in self.withdrawn:
            with contextlib.suppress(OSError):
                shipping.find(name).unlink()
        if self.contents is None:
            yield shipping.find(self.name)
            return
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, self.name)).write_bytes(self.contents)
            yield file


class Parcel:
    """Its file is withdrawn when it is collected. So hold it while tasks may run, or have a query hold it."""

    def __init__(self, session: Session, draft: Path) -> None:
        self.size, self._session = draft.stat().st_size, session
        self._name = f"sparsewire-{uuid.uuid4().hex}.weights"
        self._contents = draft.read_bytes() if self.size <= INLINE_BYTES else None
        if self._contents is None:
            session.send(file := draft.rename(session.folder / self._name))
            weakref.finalize(self, _withdraw_aside, session, file).atexit = False

    def __reduce__(self) -> Any:
        return type(None), ()  # a pickled model's copy sends its own

    @property
    def address(self) -> Address:
        return Address(self._name, self._contents, tuple(_withdrawn[-256:]))

    def hold_for(self, part: Callable[[], Any]) -> None:
        """Keeps the file while the JVM keeps the object that `part` returns. A DataFrame may outlive its model.

        Where the JVM cannot be asked, the file stays as long as the session.
        """
        if not isinstance(self._session, Classic):
            self._session.kept.add(self)
        elif self._contents is None:
            with _lock:
                _read.append((self._session.spark._jvm.java.lang.ref.WeakReference(part()), self))
                if len(_read) == 1:
                    threading.Thread(target=_keep_sweeping, name="sparsewire-parcels", daemon=True).start()


def send(session: Session, write: Callable[[Path], None]) -> Parcel:
    """Returns the same parcel for the same contents, as long as somebody holds it."""
    sweep()
    with tempfile.TemporaryDirectory(dir=session.folder) as scratch:
        write(draft := Path(scratch, "weights"))
        digest = hashlib.sha256()
        with draft.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        with _lock:
            if (parcel := _parcels.get(key := (id(session), digest.hexdigest()))) is None:
                parcel = _parcels[key] = Parcel(session, draft)
            return parcel


def send_table(session: Session, file: TableFile) -> Parcel:
    """Returns the same parcel for the same file, without reading it."""
    with tempfile.TemporaryDirectory(dir=session.folder) as scratch, _lock:
        if (parcel := _parcels.get(key := (id(session), str(file.path)))) is None:
            link_or_copy(file.path, draft := Path(scratch, "rows"))
            parcel = _parcels[key] = Parcel(session, draft)
        return parcel


def sweep() -> bool:
    """Lets go of the parcels whose queries the JVM has collected. Returns whether any are left."""

    def alive(reference: Any) -> bool:
        try:
            return reference.get() is not None
        except Exception:  # the JVM has gone
            return False

    with _lock:
        _read[:] = [pair for pair in _read if alive(pair[0])]
        return bool(_read)


def _keep_sweeping() -> None:
    while True:
        time.sleep(_SWEEP_SECONDS)
        if not sweep():
            return


def _withdraw_aside(session: Session, file: Path) -> None:
    """The collector may run in the middle of a call to the JVM, whose connection belongs to that thread."""
    (thread := threading.Thread(target=_withdraw, args=(session, file), daemon=True)).start()
    thread.join(_WITHDRAWAL_SECONDS)


def _withdraw(session: Session, file: Path) -> None:
    """Spark has no call for this. It would fail every task on a new executor while it lists a file that is gone."""
    if isinstance(session, Classic) and (context := session.spark.sparkContext)._jsc is not None:
        try:
            sessions = context._jsc.sc().addedFiles().valuesIterator()
            while sessions.hasNext():
                files = sessions.next()
                for url in files.keySet().mkString("\n").splitlines():
                    if url.endswith(file.name):
                        files.remove(url)
            Path(SparkFiles.get(file.name)).unlink(missing_ok=True)  # the driver's own copy
        except Exception:  # then the file must stay
            return
    _withdrawn.append(file.name)
    file.unlink(missing_ok=True)
