"""Gives `model_fn` the same random numbers wherever it runs, and leaves the caller's generators as they were."""

from __future__ import annotations

import contextlib
import random
import sys
import threading
from collections.abc import Iterator

import numpy as np

_seeding = threading.RLock()  # a CrossValidator fits in threads, and the generators are global


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Covers Python's generator, NumPy's and, if it has been imported, PyTorch's."""
    torch = sys.modules.get("torch")
    with _seeding, torch.random.fork_rng(devices=[]) if torch else contextlib.nullcontext():
        states = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed % (1 << 32))
        if torch:
            torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
