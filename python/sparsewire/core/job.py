"""The owner's side of a training job."""

from __future__ import annotations

import contextlib
import tempfile
import warnings
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import hadoop, messages, notes
from .agent import Agent
from .errors import SparsewireError
from .extra_state import ExtraState
from .keyed.table_file import TableFile
from .request import request
from .settings import JobKeywords, JobSettings
from .spool import Spool
from .summary import Summary
from .tensors import adapt

GRACE_SECONDS = 60  # beyond the job's timeout, by which the agent must have answered


@dataclass(frozen=True)
class Ticket:
    """Admits workers to one job. It is small and picklable, and holds no weights. Its token opens no other job."""

    job: str
    servers: list[str]
    settings: messages.Settings
    token: str = field(repr=False)
    #: The private servers' certificate in PEM.
    certificate: str = field(default="", repr=False)
    #: The certificates, in PEM, that sign those of standing servers with TLS.
    authority: str = field(default="", repr=False)


class Job(JobKeywords):
    """Holds a model's centre on parameter servers while workers train it.

    ::

        with Job(model, workers=4) as job:
            ...                 # hand job.ticket to the workers and wait for them
            job.pull(model)

    `model` is a torch.nn.Module, a Keras model or a dict of NumPy arrays, and gives the initial values. A setting
    left at None takes its default; docs/python.md lists them. A bad one raises ValueError.

    Without `servers`, the job starts private ones. They end when it is closed or this process dies.

    With `checkpoint_dir`, the newest checkpoint there replaces the initial values, and each Worker learns where its
    rank had come to. Another is written every `checkpoint_seconds`, and on closing.
    """

    def _start(self, model: Any, workers: int, settings: JobSettings, run: messages.Identity | None) -> None:
        order = request(settings, workers)
        adapter = adapt(model)
        order["tables"], order["shared"], order["keyed"] = adapter.tables, adapter.shared, adapter.describe_keyed()
        tables = [table.file() for table in adapter.keyed.values()]
        self._final: Summary | None = None
        self._failed = False
        self._spool = Spool(adapter.size)
        weakref.finalize(self, self._spool.close)
        self._spool.write(adapter)
        with hadoop.lent(order["checkpoint_dir"]) as order["hadoop"]:
            self._agent = Agent(self._spool.file, inherits=order["hadoop"].get("socket"))
        try:
            self._agent.deadline = self._agent.call(messages.Check(order, []))["timeout"] + GRACE_SECONDS
            identity = run or {"rows": "", "id": "", "length": 0}
            paths = [str(table.path) if table.rows else "" for table in tables]
            created = self._create(messages.Create(order, adapter.layout, identity, paths))
            #: What each Worker needs to join.
            self.ticket = Ticket(**created["ticket"])
            if not created["restored"]:
                notes.post_extra_state(self._agent, self.ticket, notes.OWNER, ExtraState(adapter).first_note())
        except BaseException:
            self._agent.close()
            raise
        #: The steps in the checkpoint that the job goes on from, or 0.
        self.resumed_steps: int = created["steps"]
        self._folder, self._is_run = created["folder"], run is not None

    def _create(self, command: messages.Create) -> messages.Created:
        return self._agent.call(command)

    def __enter__(self) -> Job:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._failed = kind is not None
        self.close()

    def pull(self, model: Any, *, best: bool = False) -> None:
        """Loads the centre into `model`: as it is now or, for a job with `patience`, as it was at the best epoch."""
        adapter = adapt(model)
        if (names := [table["name"] for table in self.ticket.settings.get("keyed", [])]) != list(adapter.keyed):
            raise SparsewireError(f"the job has the tables of raw ids {names}, and the model {list(adapter.keyed)}")
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, str(place)) for place in range(len(names))]
            rest = self._agent.call(messages.Pull(adapter.layout, best, list(map(str, paths))))
            for name, path in zip(names, paths, strict=True):
                adapter.keyed[name].load(TableFile.made_by(path.rename), name)
        self._spool.read(adapter)
        ExtraState(adapter).merge(notes.contents(rest))

    @property
    def summary(self) -> Summary:
        """The job's figures so far, or its last ones once it is closed."""
        return self._final or Summary._from_status(self._status(detail=True))

    def _status(self, *, detail: bool = False) -> dict[str, Any]:
        figures = self._agent.call(messages.Status(detail))
        own = {"driver_bytes": figures["driver_bytes"], "rule": self.ticket.settings["rule"]}
        return figures["status"] | dict(figures["status"]["tempo"]) | own

    def _stop(self) -> None:
        self._agent.call(messages.Stop())

    def _checkpoint(self, folder: str = "") -> None:
        """Writes one now. A job that has no `checkpoint_dir` takes `folder`."""
        self._agent.call(messages.Checkpoint(folder))

    def _conclude(self, model: Any, *, best: bool) -> None:
        """Has the last checkpoint hold `model`, which was pulled and may have been changed since."""
        self._spool.write(adapt(model))
        self._agent.call(messages.Conclude(best))

    def _salvage(self, folder: str = "") -> str:
        """Returns the file with the last sound model, or "". A job that has no `checkpoint_dir` may take `folder`."""
        return self._agent.call(messages.Salvage(folder)) or ""

    def close(self) -> None:
        """Deletes the job from its servers, and warns if training diverged. Workers that still run get an error."""
        if self._final is not None:
            return
        # Servers that have died must not hide the error that they caused.
        with contextlib.closing(self._spool), self._agent, contextlib.suppress(SparsewireError):
            self._final = self.summary
            try:
                if not self._final.diverged:
                    self._checkpoint()
            except SparsewireError as error:
                warnings.warn(f"the last checkpoint was not written: {error}", RuntimeWarning, stacklevel=3)
        if self._final is not None and self._final.diverged and not self._failed:
            message = f"training has diverged: the weights blew up, and the loss rose to {self._final.loss:.3g}"
            warnings.warn(f"{message}; lower the learning rate or the period", RuntimeWarning, stacklevel=3)
