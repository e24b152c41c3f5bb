"""What a job did and what it cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Summary:
    """Bytes are counted at the workers' sockets, with framing, TLS and start-up."""

    bytes_up: int = 0
    bytes_down: int = 0
    #: Computed, not sent: what the same steps would have sent under rule="easgd".
    dense_bytes: int = 0
    #: The owner's own traffic with the servers. With private servers it does not leave the host.
    driver_bytes: int = 0
    seconds: float = 0.0
    exchanges: int = 0
    steps: int = 0
    samples: int = 0
    #: The mean of each worker's latest loss.
    loss: float | None = None
    #: Whether that is over ten times the mean of their first losses.
    diverged: bool = False
    #: The epoch, from 1, with the lowest validation loss; 0 without validation.
    best_epoch: int = 0
    stopped_early: bool = False
    skipped_rows: int = 0
    #: How often a server died and took the job up again.
    restarts: int = 0
    #: One dict an epoch: epoch, samples, loss, validation_loss and seconds.
    history: list[dict[str, Any]] = field(default_factory=list, repr=False)
    #: bytes_up and bytes_down of each tensor, without framing.
    tensors: dict[str, dict[str, int]] = field(default_factory=dict, repr=False)

    @property
    def reduction(self) -> float:
        """How many times fewer bytes were sent than `dense_bytes`."""
        return self.dense_bytes / max(1, self.bytes_up + self.bytes_down)

    @classmethod
    def _from_dict(cls, values: Mapping[str, Any]) -> Summary:
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})
