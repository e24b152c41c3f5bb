"""The memory in which a worker and its agent pass weights to each other."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import messages
from .agent import Agent
from .spool import in_memory
from .tensors import Adapter, Arrival


class Staging:
    """A flat vector of the model, and after it a window. Making it starts the agent.

    The dense weights of a large model pass through the window, one fragment at a time. Their places in the vector are
    never touched, and so take no memory. Fragments count from 1.
    """

    def __init__(self, adapter: Adapter, inherits: int | None = None) -> None:
        self._adapter = adapter
        with in_memory() as file:
            file.truncate(4 * (adapter.size + adapter.size // 8 + 1))
            self.values = np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32)
            self.agent = Agent(file, inherits=inherits)

    def prime(self, fragments: Sequence[Sequence[dict[str, Any]]]) -> None:
        """Gives an agent that is prepared the model's values."""
        flat, window = np.split(self.values, [self._adapter.size])
        self._fragments = [self._adapter.cut([(r["offset"], r["length"]) for r in part], window) for part in fragments]
        self._adapter.bind(flat, self._fragments)
        self._adapter.store()
        self.agent.call(messages.Prime(0))
        for number, pieces in enumerate(self._fragments, 1):
            self._adapter.store_pieces(pieces)
            self.agent.call(messages.Prime(number))

    def load(self, *, buffers: bool = True) -> None:
        """Sets the model from the vector, and its fragments from the agent's replica."""
        for number, pieces in enumerate(self._fragments, 1):
            self.agent.call(messages.Stage(number))
            self._adapter.load_pieces(pieces, buffers=buffers)
        self._adapter.load(buffers=buffers)

    def start_storing(self, fragment: int) -> Arrival:
        return self._adapter.start_storing(self._fragments[fragment - 1])

    def add(self, fragment: int, share: float) -> None:
        self._adapter.add_pieces(self._fragments[fragment - 1], share)
