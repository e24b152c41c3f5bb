"""Keeps a worker's caches in step with the tables on its job's shards."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .. import messages
from ..errors import SparsewireError
from . import keys as keying
from .cache import Reply, Slots
from .keys import NULL, Keys, Spec
from .link import Link, Wanted
from .table import Elsewhere, KeyedTable

#: Takes two numbers of steps from now. Returns, by a table's name, the ids that the steps between will look up.
Upcoming = Callable[[int, int], Mapping[str, Any]]

#: All caches together keep about so much, beside the rows of the window in progress and the next.
_CACHE_BYTES = 256 << 20
#: Rows are fetched for two windows of so many steps, or of the job's period. A window lasts so many seconds at most.
_WINDOW_STEPS, _WINDOW_SECONDS = 24, 10


class Shards:
    """The `Source` of all tables of a worker.

    Training goes in windows, which mostly end with a push of the other weights. After each, one exchange pushes
    what has moved and asks for the rows of the steps to come, while training goes on. Any other row is fetched when a
    step first needs it.
    """

    def __init__(self, tables: Mapping[str, KeyedTable], settings: messages.Settings, seconds: float) -> None:
        theirs = {given["name"]: given for given in settings.get("keyed", [])}
        ours = {name: table.spec.width for name, table in tables.items()}
        if ours != (widths := {name: given["width"] for name, given in theirs.items()}):
            raise SparsewireError(f"the model's tables of raw ids have the widths {ours}, and the job's {widths}")
        self._tables = {name: tables[name] for name in theirs}
        self._specs = [Spec(**{k: v for k, v in given.items() if k != "name"}) for given in theirs.values()]
        self.link = Link(list(widths.values()), seconds)
        self.step_number, self.counting = 1, True
        self.upcoming: Upcoming | None = None
        self._length: int = settings["period"] or _WINDOW_STEPS
        #: The window's first step, the last that it may take, and the last whose rows have been asked for.
        self._first, self._last, self._horizon, self._began = 1, 1, 0, time.monotonic()
        #: The exchanges up to the latest `hand_over`; and its step and time.
        self.handed_over, self._handed_over_at = 0, (1, self._began)
        #: For each table, the slots that the exchange under way will refresh; and through which step.
        self._awaited: tuple[list[Slots], list[Wanted], int] | None = None

    def join(self) -> None:
        for table, spec in zip(self._tables.values(), self._specs, strict=True):
            table.spec = spec
            table.use(self)

    def close(self) -> None:
        self.link.close()
        for table in self._tables.values():
            if table.source is self:
                table.use(Elsewhere())

    def step(self) -> None:
        self.step_number += 1
        if self.step_number > self._last or time.monotonic() - self._began > _WINDOW_SECONDS:
            self._end_window()
        elif self._awaited and self.link.has_reply():
            self._collect()

    def hand_over(self, *, urgent: bool) -> bool:
        """Call before a push of the other weights. Returns whether all that has been learnt is on its way."""
        step, moment = self._handed_over_at
        if urgent:
            self.flush()
        elif 4 * (self.step_number - step) >= 3 * self._length or time.monotonic() - moment > _WINDOW_SECONDS / 2:
            self._end_window()
        else:
            return False
        self.handed_over, self._handed_over_at = self.link.sent, (self.step_number, time.monotonic())
        return True

    def _end_window(self) -> None:
        now = self.step_number
        if not (steps := now - self._first):
            return
        self._collect()
        caches = [table.cache for table in self._tables.values()]
        pushes = [cache.take_push() for cache in caches]
        for cache in caches:
            cache.shrink(cache.rows_in(_CACHE_BYTES // len(caches)), now)
        # Steps that are slow or wide get a shorter window.
        pairs = zip(pushes, caches, strict=True)
        load = sum(len(push.moved) / cache.rows_in(_CACHE_BYTES // 4) for push, cache in pairs)
        load = max(load, 1.2 * (time.monotonic() - self._began) / _WINDOW_SECONDS if self._first > 1 else 0)
        length = max(1, int(min(self._length, steps / max(load, 1e-9))))
        start = max(0, self._horizon + 1 - now)
        coming = self.upcoming(start, 2 * length) if self.upcoming and start < 2 * length else {}
        slots = [table.cache.hold(_distinct(coming.get(name, ()))) for name, table in self._tables.items()]
        self._first, self._last, self._horizon = now, now + length * 3 // 2 - 1, now + 2 * length - 1
        self._send(pushes, slots, self._horizon)
        self._began = time.monotonic()

    def _send(self, pushes: list[Any], slots: list[Slots], fresh: int) -> None:
        wanted = [(t.cache.keys[s], t.cache.held(s)) for t, s in zip(self._tables.values(), slots, strict=True)]
        self.link.send(pushes, wanted)
        self._awaited = slots, wanted, fresh

    def _collect(self) -> None:
        if self._awaited:
            (slots, wanted, fresh), self._awaited = self._awaited, None
            for table, own, (_, held), reply in zip(
                self._tables.values(), slots, wanted, self.link.receive(), strict=True
            ):
                table.cache.absorb(own, held, reply, fresh)

    def flush(self) -> None:
        """Returns once the shards hold all that has been learnt."""
        self._collect()
        self._send([t.cache.take_push() for t in self._tables.values()], [_NONE] * len(self._tables), 0)
        self._collect()

    @contextlib.contextmanager
    def as_on_shards(self) -> Iterator[None]:
        """Has the block read the shards' rows, and none of the caches'."""
        self.flush()
        now, self.step_number = self.step_number, max(self._last, self._horizon) + 2
        try:
            yield
        finally:
            self.step_number = now

    def refresh(self, table: KeyedTable, slots: Slots) -> None:
        self._collect()
        if len(stale := slots[table.cache.fresh[slots] < self.step_number]):
            tables, fresh = self._tables.values(), max(self._last, self.step_number)
            self._send([None] * len(tables), [stale if other is table else _NONE for other in tables], fresh)
            self._collect()

    def read(self, table: KeyedTable, keys: Keys) -> Reply:
        self._collect()
        tables = list(self._tables.values())
        wanted = [(keys, np.zeros(len(keys), np.uint8)) if other is table else None for other in tables]
        self.link.send([None] * len(tables), wanted, exact=True)
        return self.link.receive()[tables.index(table)]


_NONE = np.zeros(0, np.int64)


def _distinct(ids: Any) -> Keys:
    keys: Keys = np.sort(keying.of(ids.numpy(force=True) if hasattr(ids, "numpy") else ids), None)
    return keys.compress(np.diff(keys, prepend=NULL) != 0)
