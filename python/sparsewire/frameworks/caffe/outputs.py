"""The blobs that can be columns: those with a part for each row, which need no label."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch import Tensor

from .blueprint import TEST
from .graph import Given
from .net import Net
from .schema import CaffeError


class Outputs:
    """Runs the TEST phase. A name that is no blob's stands for the scores that feed the weightiest loss."""

    def __init__(self, net: Net) -> None:
        self._graph = graph = net.graphs[TEST]
        self._axes = graph.row_axes()
        self._scores = graph.scores[0]
        for step in reversed(graph.steps):  # a net may run all rows' scores together for its loss
            if (
                self._scores in step.tops
                and self._scores not in self._axes
                and step.spec.type in ("Reshape", "Flatten")
            ):
                self._scores = step.bottoms[0]
        self.main = graph.names[self._scores]
        if self._scores not in self._axes:
            raise CaffeError(f'{graph.origin}: the scores "{self.main}" have no axis that counts the rows')
        #: The blobs that may be named.
        self.names = [
            name
            for name, slot in graph.slots.items()
            if slot in self._axes and set(graph.inputs_of([slot])) <= set(graph.features)
        ]

    def __call__(self, given: Given, names: Sequence[str | None]) -> list[Tensor]:
        slots = [self._graph.slots[name] if name in self.names else self._scores for name in names]
        values = self._graph.run(given, slots)
        return [values[slot].movedim(self._axes[slot], 0) for slot in slots]

    @property
    def predicts(self) -> bool:
        """False where a row has no one class or number: for an autoencoder, an embedding or a class at each time."""
        graph, loss = self._graph, self._graph.main_loss
        if not graph.labels or loss is None or loss.TASK is None:
            return bool(graph.labels) and loss is None
        targets = math.prod(graph.shapes[graph.losses[0].bottoms[1]])
        return loss.TASK != "multiclass" or targets == graph.shapes[self._scores][self._axes[self._scores]]
