"""The agent's commands and their results. `go generate` writes this from internal/control/messages.go."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypedDict, TypeVar

VERSION = 12

#: A message of the wire protocol, which is passed on as it is.
Json = dict[str, Any]
Result = TypeVar("Result")


class Command(Generic[Result]):
    pass


class Settings(TypedDict):
    workers: int
    rule: str
    period: int | None
    density: float | None
    bandwidth: str
    staleness: int | None
    shards: int
    batch_size: int
    balance: str
    patience: int | None
    timeout: float
    lease: float
    checkpoint_seconds: float
    packed: bool
    tables: str
    keyed: list[Json]
    shared: str
    lone: bool
    staggered: bool


class Checked(TypedDict):
    timeout: float
    period: int
    density: float


class JobRequest(TypedDict):
    settings: Json
    servers: list[str]
    address: Json
    checkpoint_dir: str
    hadoop: Json
    names: list[str]
    keyed: list[Json]
    tables: str
    shared: str


@dataclass(frozen=True)
class Check(Command[Checked]):
    job: JobRequest
    layout: list[Json]


@dataclass(frozen=True)
class Invite(Command[Json]):
    job: JobRequest


@dataclass(frozen=True)
class Host(Command[None]):
    invitation: Json
    shard: int


class Created(TypedDict):
    ticket: Json
    steps: int
    folder: str
    restored: bool


class Identity(TypedDict):
    rows: str
    id: str
    length: int


@dataclass(frozen=True)
class Create(Command[Created]):
    job: JobRequest
    layout: list[Json]
    run: Identity
    tables: list[str]


class Figures(TypedDict):
    status: Json
    driver_bytes: int


@dataclass(frozen=True)
class Status(Command[Figures]):
    detail: bool


@dataclass(frozen=True)
class Checkpoint(Command[None]):
    dir: str


@dataclass(frozen=True)
class Conclude(Command[None]):
    best: bool


@dataclass(frozen=True)
class Salvage(Command[str]):
    dir: str


@dataclass(frozen=True)
class Stop(Command[None]):
    pass


@dataclass(frozen=True)
class Pull(Command[list[Json]]):
    layout: list[Json]
    best: bool
    tables: list[str]


@dataclass(frozen=True)
class Abort(Command[None]):
    ticket: Json
    reason: str


@dataclass(frozen=True)
class Post(Command[None]):
    ticket: Json
    note: Json


@dataclass(frozen=True)
class Notes(Command[list[Json]]):
    ticket: Json
    epoch: int


class Prepared(TypedDict):
    tables: list[int]
    fragments: list[list[Json]]


@dataclass(frozen=True)
class Prepare(Command[Prepared]):
    ticket: Json
    layout: list[Json]
    rank: int
    attempt: int
    quorum: int
    quorum_wait: float
    accelerated: bool
    rows: int


@dataclass(frozen=True)
class Prime(Command[None]):
    fragment: int


class Order(TypedDict):
    add: bool
    share: float
    adopt: bool
    copy: bool
    add_fragment: int
    copy_fragment: int
    sweeping: bool
    final: bool
    step: int
    seconds: float
    exchanging: bool
    stop: bool
    period: int
    batch: int
    quota: int
    begins: float
    ends: float
    damping: float


class Joined(TypedDict):
    steps: int
    samples: int
    epochs: int
    epoch_steps: int
    epoch_samples: int
    order: Order


@dataclass(frozen=True)
class Join(Command[Joined]):
    pass


@dataclass(frozen=True)
class Stage(Command[None]):
    fragment: int


@dataclass(frozen=True)
class Ask(Command[Order]):
    need: str
    steps: int


@dataclass(frozen=True)
class Copied(Command[None]):
    report: Json
    after_rows: int


@dataclass(frozen=True)
class Passed(Command[None]):
    pass


@dataclass(frozen=True)
class Beat(Command[None]):
    pass
