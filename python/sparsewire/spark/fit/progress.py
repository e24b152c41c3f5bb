"""The driver's progress bar."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from tqdm.auto import tqdm


class ProgressBar:
    def __init__(self, workers: int, *, shown: bool) -> None:
        self._workers = workers
        self._started = 0.0  # the job's age when it was last seen waiting
        self._inherited = 0  # samples, from a checkpoint
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            desc="sparsewire",
            postfix=self._waiting(0),
            bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
            total=1,
            mininterval=0 if interactive else 10,  # a log file needs few lines
            miniters=0,
            dynamic_ncols=interactive,
            ncols=None if interactive else 130,  # an older tqdm would cut a log's lines at COLUMNS
            disable=not shown,
        )

    def show(self, status: Mapping[str, Any]) -> None:
        if self._bar.disable:
            return
        self._bar.set_postfix_str(self._text(status), refresh=False)
        # Workers that have yet to join will have about as much to do as the others.
        self._bar.total = max(1, status["samples"], status["planned"] * self._workers // max(1, status["joined"]))
        self._bar.update(status["samples"] - self._bar.n)

    def close(self) -> None:
        self._bar.close()

    def _waiting(self, joined: int) -> str:
        return f"waiting for workers to get a slot and read their rows: {joined} of {self._workers} ready"

    def _text(self, status: Mapping[str, Any]) -> str:
        if status["steps"] == status.get("inherited", 0):
            self._started, self._inherited = status["seconds"], status["samples"]
            return self._waiting(status["joined"])
        parts = [] if status["loss"] is None else [f"loss {status['loss']:.4g}"]
        parts.append(
            f"{(status['samples'] - self._inherited) / max(1e-3, status['seconds'] - self._started):,.0f} samples/s"
        )
        sent = status["bytes_up"] + status["bytes_down"]
        parts.append(
            f"{tqdm.format_sizeof(sent, 'B')} sent, {max(0, 1 - sent / max(1, status['dense_bytes'])):.1%} saved"
        )
        return ", ".join(parts)
