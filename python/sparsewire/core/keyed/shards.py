"""Keeps a worker's tables in step with the rows on its job's shards."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import messages
from ..errors import SparsewireError
from . import keys as keying
from .cache import Push, Reply, Slots
from .keys import Keys, Spec
from .link import NO_KEYS, Link, Request
from .sized import SizedTable
from .table import Elsewhere, KeyedTable

#: Takes two numbers of steps from now. Returns, by a table's name, the ids that the steps between will look up.
Upcoming = Callable[[int, int], Mapping[str, Any]]

#: All caches together keep about so much, beside the rows of the window in progress and the next.
_CACHE_BYTES = 256 << 20
#: Rows are fetched for two windows. One lasts two short periods, up to so many steps, and so many seconds at most.
_WINDOW_STEPS, _WINDOW_SECONDS = 24, 10
#: One exchange pushes about so many values of the tables with a size. Any more follow at once.
_PUSH_VALUES = 16 << 20
#: A model that holds all its rows waits so long for a late reply, and then trains on without it.
_PATIENCE_SECONDS = 2


class Shards:
    """The `Source` of all tables of a worker.

    Training goes in windows, which mostly end with a push of the other weights. After each, one exchange pushes
    what has moved and asks for the rows of the steps to come, while training goes on. Any other row of a raw id is
    fetched when a step first needs it. A table with a size hears of all that have changed, unless it has asked for
    each row that it used.
    """

    def __init__(self, tables: Mapping[str, KeyedTable], settings: messages.Settings, seconds: float) -> None:
        theirs = {given["name"]: given for given in settings.get("keyed", [])}
        ours = {name: table.spec.width for name, table in tables.items()}
        if ours != (widths := {name: given["width"] for name, given in theirs.items()}):
            raise SparsewireError(f"the model's tables of raw ids have the widths {ours}, and the job's {widths}")
        self._tables = {name: tables[name] for name in theirs}
        self._specs = [Spec(**{k: v for k, v in given.items() if k != "name"}) for given in theirs.values()]
        self._sized: dict[str, SizedTable] = {}
        self.link = Link(seconds)
        self.step_number, self.counting = 1, True
        self.upcoming: Upcoming | None = None
        self._lone = settings["workers"] == 1
        # A worker hears late of its peers' steps. Longer ones of its own stand in for those until then.
        self.gain = 1 if self._lone else 2
        self._exact_epochs = self._lone and settings["patience"] is not None  # any may be the one that is returned
        self._waits, self._overdue = bool(theirs) or settings["staleness"] is not None, False
        self._stretches = not settings["period"] and settings["staleness"] is None
        self._length = _WINDOW_STEPS
        #: The window's first step, the last that it may take, and the last whose rows have been asked for.
        self._first, self._last, self._horizon, self._began = 1, 1, 0, time.monotonic()
        #: The exchanges up to the latest `hand_over`; and its step and time.
        self.handed_over, self._handed_over_at = 0, (1, self._began)
        #: The exchange under way: its requests, the slots that it will refresh in each cache, and through which step.
        self._awaited: tuple[list[Request], list[Slots], int] | None = None

    def join(self, sized: Mapping[str, SizedTable]) -> None:
        """Takes the tables with a size, in the layout's order."""
        self._sized = dict(sized)
        for table, spec in zip(self._tables.values(), self._specs, strict=True):
            table.spec = spec
            table.use(self)
        self._catch_up()

    def close(self) -> None:
        self.link.close()
        for sized in self._sized.values():
            sized.close()
        for table in self._tables.values():
            if table.source is self:
                table.use(Elsewhere())

    def sized_names(self) -> list[str]:
        return list(self._sized)

    def _follows(self) -> bool:
        return any(table.follows for table in self._sized.values())

    def pace(self, period: int) -> None:
        stretches = self._stretches and not self._follows()
        self._length = max(period, min(_WINDOW_STEPS, 2 * period) if stretches else 1)

    def step(self) -> None:
        self.step_number += 1
        if self.step_number > self._last or time.monotonic() - self._began > _WINDOW_SECONDS:
            self._end_window()
        elif self._awaited:
            # Momentum and Adam's large steps go astray on old rows, so a table that follows must hear early.
            early = not self._lone and self._follows() and 4 * (self.step_number - self._first) >= self._length
            if self._has_reply(due=early):
                self._collect()

    def _has_reply(self, *, due: bool) -> bool:
        """Waits once for one that is due."""
        has_come = self.link.has_reply(_PATIENCE_SECONDS if due and not self._overdue else 0)
        self._overdue |= due and not has_come
        return has_come

    def hand_over(self, need: str) -> bool:
        """Call before a push of the other weights. Returns whether all that has been learnt is on its way."""
        step, moment = self._handed_over_at
        due = 4 * (self.step_number - step) >= 3 * self._length or time.monotonic() - moment > _WINDOW_SECONDS / 2
        if need != "train":
            self._flush(thorough=need == "leave" or self._exact_epochs, last=need == "leave")
        elif not (due and self._end_window()):
            return False
        self.handed_over, self._handed_over_at = self.link.sent, (self.step_number, time.monotonic())
        return True

    def _end_window(self) -> bool:
        """Returns False if it must go on for now, because the exchange before it has not ended."""
        now = self.step_number
        if not (steps := now - self._first):
            return True
        if self._awaited and not self._waits and not self._has_reply(due=True):
            return False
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
        for table in self._sized.values():
            table.survey(self._first, thorough=False)
        self._first, self._last, self._horizon = now, now + length * 3 // 2 - 1, now + 2 * length - 1
        sized = [
            table.request(self._room(table), _distinct(_ids_of(name, coming)), self._horizon)
            for name, table in self._sized.items()
        ]
        self._send(pushes, slots, self._horizon, sized)
        self._push_the_rest(last=False)
        self._began = time.monotonic()
        return True

    def _room(self, table: SizedTable) -> int:
        return max(1, _PUSH_VALUES // len(self._sized) // (table.width + 8))

    def _push_the_rest(self, *, last: bool) -> None:
        while any(len(table.due) for table in self._sized.values()):
            self._collect()
            self._send(sized=[table.request(self._room(table), last=last) for table in self._sized.values()])

    def _send(
        self, pushes: Sequence[Push] = (), slots: Sequence[Slots] = (), fresh: int = 0, sized: Sequence[Request] = ()
    ) -> None:
        """Each sequence is empty, or has one for every table of its kind."""
        caches = [table.cache for table in self._tables.values()]
        slots = list(slots) or [NO_KEYS] * len(caches)
        requests = [
            Request(push, cache.keys[own], cache.held(own))
            for cache, push, own in itertools.zip_longest(caches, pushes, slots)
        ]
        requests += sized or [Request()] * len(self._sized)
        self.link.send(requests)
        self._awaited = requests, slots, fresh

    def _receive(self) -> list[Reply]:
        return self.link.receive([spec.width for spec in self._specs] + [t.width for t in self._sized.values()])

    def _collect(self) -> bool:
        """Ends the exchange under way, if any. Returns whether more rows have changed than its reply had room for."""
        if not self._awaited:
            return False
        (requests, slots, fresh), self._awaited, self._overdue = self._awaited, None, False
        answers = list(zip(requests, self._receive(), strict=True))
        for table, own, (request, reply) in zip(self._tables.values(), slots, answers, strict=False):
            if request.push:
                table.cache.keep_unsent(request.push, reply.sent)
            table.cache.absorb(own, request.held, reply, fresh)
        for sized, (request, reply) in zip(self._sized.values(), answers[len(slots) :], strict=True):
            sized.absorb(request, reply)
        return any(reply.more for _, reply in answers)

    def _flush(self, *, thorough: bool = False, last: bool = False) -> None:
        """Returns once the shards hold all that has been learnt."""
        self._collect()
        for table in self._sized.values():
            table.survey(self._first, thorough=thorough)
        sized = [table.request(self._room(table), last=last) for table in self._sized.values()]
        self._send([table.cache.take_push() for table in self._tables.values()], sized=sized)
        self._push_the_rest(last=last)
        self._collect()

    def _catch_up(self) -> None:
        """Gives the tables with a size all rows that have changed."""
        more = bool(self._sized)
        while more:
            self._send(sized=[Request(follow=True)] * len(self._sized))
            more = self._collect()

    @contextlib.contextmanager
    def as_on_shards(self) -> Iterator[None]:
        """Has the block read the shards' rows, and none of the caches'."""
        self._flush()
        if not self._lone:
            self._catch_up()
        now, self.step_number = self.step_number, max(self._last, self._horizon) + 2
        try:
            yield
        finally:
            self.step_number = now

    def refresh(self, table: KeyedTable, slots: Slots) -> None:
        self._collect()
        if len(stale := slots[table.cache.fresh[slots] < self.step_number]):
            tables, fresh = self._tables.values(), max(self._last, self.step_number)
            self._send((), [stale if other is table else NO_KEYS for other in tables], fresh)
            self._collect()

    def read(self, table: KeyedTable, keys: Keys) -> Reply:
        self._collect()
        tables = list(self._tables.values())
        requests = [Request()] * (len(tables) + len(self._sized))
        requests[place := tables.index(table)] = Request(None, keys, np.zeros(len(keys), np.uint8))
        self.link.send(requests, exact=True)
        return self._receive()[place]


def _ids_of(tensor: str, coming: Mapping[str, Any]) -> Any:
    """A table goes by its tensor's name, or by its layer's."""
    return coming.get(tensor, coming.get(tensor.rpartition(".")[0], ()))


def _distinct(ids: Any) -> Keys:
    return keying.distinct(keying.of(ids.numpy(force=True) if hasattr(ids, "numpy") else ids))
