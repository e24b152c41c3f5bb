"""What the module's own steps get, and what they return."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from ...base import Columns
from ..collate import Batch, Collator
from ..loss_watch import Watch, eager
from ..losses import Labels
from ..terms import Terms


class Steps:
    def __init__(self, collate: Collator, labels: Labels, watch: Watch) -> None:
        self._collate, self._labels, self.watch = collate, labels, watch

    def batch(self, columns: Columns) -> Batch:
        return self._collate(columns)

    def data(self, batch: Batch) -> Any:
        """What a DataLoader would give: the inputs and the labels in a list, or a dict if the inputs have names."""
        labels = self._labels.ahead(batch)
        if batch.named_inputs:
            names = self._labels.names if len(labels) > 1 else ["labels"]
            return batch.named_inputs | dict(zip(names, labels, strict=False))
        data = [*batch.inputs, *labels, *([] if batch.weight is None else [batch.weight])]
        return data if len(data) > 1 else data[0]

    @contextlib.contextmanager
    def watching(self, place: str, terms: Terms | None) -> Iterator[None]:
        """Surrounds one step. `terms` sees the labels as they have been mended."""
        with contextlib.ExitStack() as stack:
            if terms is not None:
                stack.enter_context(eager())
                stack.enter_context(terms)
            with self.watch.at(f"lightning {place}"):
                yield


def loss_in(result: Any) -> Any:
    return result.get("loss") if isinstance(result, Mapping) else result
