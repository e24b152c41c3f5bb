"""Takes the model out of a job that has ended, well or badly."""

from __future__ import annotations

import contextlib
import shutil
import socket
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.errors import SparsewireError, WorkerError
from ...core.job import Job
from ...core.summary import Summary

_ADVICE = "scale the features, lower the learning rate, or set warmup or clip_grad_norm"


def pull(job: Job, model: Any, summary: Summary, *, patience: bool) -> None:
    """Loads the model that the fit returns, and raises if there is none."""
    if summary.diverged:
        cause = f"training has diverged: the weights blew up, and the loss rose to {summary.loss:.3g}"
        raise SparsewireError(f"{cause}; {_ADVICE}\n\n{_last_sound(job)}")
    if not _returns_best(summary, patience=patience):
        job.pull(model)
        return
    try:
        job.pull(model, best=True)
    except SparsewireError as error:
        with contextlib.suppress(SparsewireError, OSError):
            kept = _keep(job, job._folder if job._is_run else None, job._folder)
            error.args = (f"the best epoch cannot be read: {error}\n\nThe last epoch is kept in {kept}.",)
        raise


def _returns_best(summary: Summary, *, patience: bool) -> bool:
    """If the last epoch was the best, the centre has since gained what the workers handed over on leaving."""
    return patience and 0 < summary.best_epoch < len(summary.history)


def keep_result(job: Job, model: Any, summary: Summary, *, patience: bool) -> None:
    """So that an export of the folder is the returned model, with its statistics and its constraints."""
    try:
        job._conclude(model, best=_returns_best(summary, patience=patience))
    except SparsewireError as error:
        warnings.warn(f"the last checkpoint was not written: {error}", RuntimeWarning, stacklevel=1)


@contextlib.contextmanager
def keeping_progress(job: Job, users_folder: str | None, jobs_folder: str) -> Iterator[None]:
    """If a worker fails for good, keeps what has been trained, and has the error say where.

    A job may have a temporary folder although the user has named none.
    """
    try:
        yield
    except WorkerError as error:
        with contextlib.suppress(SparsewireError, OSError):  # the worker's error is the one to report
            summary, (cause, _, rest) = job.summary, str(error).partition("\n")
            if summary.diverged or "has diverged" in cause:
                cause = cause if "has diverged" in cause else f"{cause} (training has diverged: {_ADVICE})"
                error.args = (f"{cause}\n{rest}".rstrip() + f"\n\n{_last_sound(job)}",)
            elif summary.steps:
                place = _keep(job, users_folder and job._folder, jobs_folder)
                advice = "fit again" if users_folder else "fit with that folder as checkpoint_dir"
                other = " A fit with other code or settings starts afresh, unless its init_from is a file there."
                kept = f"The model after {summary.steps} steps is kept in {place}: {advice} to go on."
                error.args = (f"{error}\n\n{kept}{other if users_folder else ''}",)
        raise


def _last_sound(job: Job) -> str:
    """Says where the last sound checkpoint is. One in a folder that the user has not named is kept on this host."""
    spare = tempfile.mkdtemp(prefix="sparsewire-unfinished-")
    try:
        with contextlib.suppress(SparsewireError):  # it refuses if the centre has blown up too
            if job._folder:
                job._checkpoint()
        file = job._salvage(spare)
        if file and job._folder and not job._is_run:  # the job's folder goes with the fit
            file = shutil.copy(file, spare)
    except (SparsewireError, OSError) as error:
        return f"Its last sound checkpoint could not be found: {error}"
    finally:
        with contextlib.suppress(OSError):  # it is in use
            Path(spare).rmdir()
    if not file:
        return "It has no sound checkpoint: " + (
            "it diverged before the first." if job._is_run else "set checkpoint_dir."
        )
    host = f" on host {socket.gethostname()}" if file.startswith(spare) else ""
    return f"Its last sound checkpoint is {file}{host}, which init_from takes."


def _keep(job: Job, users_folder: str | None, jobs_folder: str) -> str:
    if users_folder:
        job._checkpoint()
        return users_folder
    job._checkpoint(folder := tempfile.mkdtemp(prefix="sparsewire-unfinished-"))
    if jobs_folder:
        shutil.copytree(jobs_folder, folder, dirs_exist_ok=True)
    return f"{folder} on host {socket.gethostname()}"
