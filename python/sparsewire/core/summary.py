"""What a job did and what it cost."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from . import notebook


@dataclass(frozen=True)
class Summary:
    """Bytes are counted at the workers' sockets, with framing, TLS and start-up."""

    bytes_up: int = 0
    bytes_down: int = 0
    #: Computed, not sent: what the same steps would have sent under rule="easgd".
    dense_bytes: int = 0
    #: The owner's own traffic with the servers. With private servers it does not leave the host.
    driver_bytes: int = 0
    #: What Spark shuffled to bring the workers their rows.
    shuffle_bytes: int = 0
    seconds: float = 0.0
    exchanges: int = 0
    steps: int = 0
    samples: int = 0
    #: The mean of each worker's latest loss.
    loss: float | None = None
    #: Whether that has risen over tenfold while the weights blew up. A fit then raises.
    diverged: bool = False
    #: The epoch, from 1, with the lowest validation loss or the best of `monitor`; 0 without validation.
    best_epoch: int = 0
    stopped_early: bool = False
    skipped_rows: int = 0
    #: How often a server died and took the job up again.
    restarts: int = 0
    #: One dict an epoch: epoch, samples, loss, validation_loss, seconds, and each metric by its name.
    history: list[dict[str, Any]] = field(default_factory=list, repr=False)
    #: bytes_up and bytes_down of each tensor, without framing.
    tensors: dict[str, dict[str, int]] = field(default_factory=dict, repr=False)
    #: For each worker: the passes that it made over its rows, or None if it did not say how many it has.
    passes: list[float | None] = field(default_factory=list, repr=False)
    #: For each worker: [seconds, batch size] whenever that changed.
    batch_sizes: list[list[list[float]]] = field(default_factory=list, repr=False)
    #: Of the model that a fit returned, over all validation rows.
    validation_loss: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    #: The files of weights that Spark sent to each executor, for `init_from` and for that last validation.
    shipped_bytes: int = 0
    #: The archive of Sparsewire itself that Spark sent to each executor, once for all the fits of an application.
    package_bytes: int = 0
    #: What the job used. With a `bandwidth`, the period and the density that it chose last.
    rule: str = ""
    period: int = 0
    density: float = 0.0

    @property
    def reduction(self) -> float:
        """How many times fewer bytes were sent than `dense_bytes`."""
        return self.dense_bytes / max(1, self.bytes_up + self.bytes_down)

    def _repr_html_(self) -> str:
        totals = {"training": f"{self.steps:,} steps on {self.samples:,} samples in {self.seconds:,.1f} s"}
        totals["traffic"] = f"{self.bytes_up + self.bytes_down:,} bytes, {self.reduction:,.1f} times fewer than dense"
        figures = {"validation loss": self.validation_loss, **self.metrics}
        totals |= {name: f"{value:.4g}" for name, value in figures.items() if value is not None}
        if self.best_epoch:
            totals["best epoch"] = str(self.best_epoch)
        if self.skipped_rows:
            totals["rows skipped"] = f"{self.skipped_rows:,}"
        if self.diverged:
            totals["diverged"] = "yes: lower the learning rate"
        return notebook.page(totals, self.history)

    @classmethod
    def _from_dict(cls, values: Mapping[str, Any]) -> Summary:
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})

    @classmethod
    def _from_status(cls, status: Mapping[str, Any]) -> Summary:
        paces = {pace["rank"]: pace for pace in status.get("paces", [])}
        ranks = [paces.get(rank, {}) for rank in range(1 + max(paces, default=-1))]
        passes = [pace["samples"] / pace["rows"] if pace.get("rows") else None for pace in ranks]
        runs = [itertools.groupby(pace.get("timings", []), lambda timing: timing["batch"]) for pace in ranks]
        sizes = [[[next(timings)["seconds"], size] for size, timings in run] for run in runs]
        history = [_with_metrics(**epoch) for epoch in status.get("history", [])]
        return cls._from_dict({**status, "passes": passes, "batch_sizes": sizes, "history": history})


def _with_metrics(scores: Mapping[str, Any] | None = None, **epoch: Any) -> dict[str, Any]:
    return epoch | dict((scores or {}).get("metrics", {}))
