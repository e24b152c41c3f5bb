"""Changes single objects of Lightning's for the time of one run. Its classes are never touched."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any


class Patches(contextlib.ExitStack):
    """Undoes its changes when its block ends."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        own = vars(owner)
        if name in own:
            self.callback(own.__setitem__, name, own[name])
        else:
            self.callback(own.pop, name, None)
        own[name] = value

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the method that it replaces, and then the call's arguments."""
        self.set(owner, name, functools.partial(wrapper, getattr(owner, name)))
