"""Notes: bytes that a worker leaves with its job, for the other workers or for the owner."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

from . import messages
from .agent import Agent

#: The epoch under which a model's extra state is kept. Notes of validation scores count from 1.
EXTRA_STATE = 0
#: The rank of the owner's note: one beyond any worker's.
OWNER = 10_000


def post(agent: Agent, ticket: Any, epoch: int, rank: int, data: bytes) -> None:
    agent.call(messages.Post(vars(ticket), {"epoch": epoch, "rank": rank, "data": base64.b64encode(data).decode()}))


def post_extra_state(agent: Agent, ticket: Any, rank: int, data: bytes | None) -> None:
    if data is not None:
        post(agent, ticket, EXTRA_STATE, rank, data)


def fetch(agent: Agent, ticket: Any, epoch: int) -> list[bytes]:
    """Returns an epoch's notes, oldest first. There are none until every worker that trains has left its scores."""
    return contents(agent.call(messages.Notes(vars(ticket), epoch)))


def contents(notes: Sequence[dict[str, Any]] | None) -> list[bytes]:
    return [base64.b64decode(note.get("data", "")) for note in notes or []]
