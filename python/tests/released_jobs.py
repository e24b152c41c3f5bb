"""Writes `fixtures/jobs`, and reads its jobs in the same way under any release. Change nothing that it computes.

Each job has beside it, as JSON, what the release that wrote it found on opening it again. In an empty folder, under
another host name (`unshare --map-root-user --uts`) and with that release on PYTHONPATH, these made them:

    python released_jobs.py 2fdb6b6
    python released_jobs.py 912b959
"""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from pyarrow import flight
from torch import nn

import sparsewire as sw

TOKEN = "a secret for the tests"
#: The validation loss of each epoch. The stored jobs are in the fifth.
LOSSES = [3, 1, 2, 2, 2, 0.5]
STEPS = 10  # in an epoch


class Net(nn.Module):
    """It has a table, matrices enough for `whiten`, buffers and extra state."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.steps = nn.Embedding(100, 8, sparse=True), 0
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(40, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 40))

    def forward(self, ids):
        self.steps += self.training
        return self.body(self.table(ids))

    def get_extra_state(self):
        return {"steps": self.steps}

    def set_extra_state(self, state):
        self.steps = state["steps"]


def loss(model, seed):
    ids = torch.randint(100, (32, 5), generator=torch.Generator().manual_seed(seed))
    return (model(ids) - ids.repeat(1, 8) / 100).square().mean()


def train(workers, until):
    """Takes pairs of a worker and its model, and has them take turns up to a step."""
    for step in range(until):
        for rank, (worker, model) in enumerate(workers):
            if step < worker.steps:
                continue
            model.zero_grad()
            (value := loss(model, 2 * step + rank)).backward()
            with torch.no_grad():
                for weight in model.parameters():
                    weight.add_(weight.grad, alpha=-0.3)
            worker.step(value, 32)
            if worker.epoch_steps == STEPS:
                worker.end_epoch(LOSSES[worker.epochs])
    for worker, _ in workers:
        with worker.center():  # waits for the exchange
            pass


@contextlib.contextmanager
def joined(ticket):
    """Both join at once, since a server that has restarted waits for both."""
    models = [Net(), Net()]
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        workers = pool.map(lambda rank: sw.Worker(ticket, models[rank], rank, attempt=1), range(2))
        yield [(stack.enter_context(worker), model) for worker, model in zip(workers, models, strict=True)]


def digests(tensors):
    return {name: hashlib.sha256(np.asarray(values).tobytes()).hexdigest()[:16] for name, values in tensors.items()}


def contents(model):
    state = model.state_dict()
    return {"extra_state": state.pop("_extra_state"), "tensors": digests(state)}


def places(workers):
    return [[w.steps, w.samples, w.epochs, w.epoch_steps, w.epoch_samples] for w, _ in workers]


class Shard:
    """A standing server's only job, through a stock Flight client."""

    def __init__(self, address):
        self._client = flight.connect(f"grpc://{address}")
        self._options = flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {TOKEN}".encode())], timeout=99)
        (info,) = self._client.list_flights(options=self._options)
        self.job = info.descriptor.path[0].decode()

    def _request(self, fields):
        return json.dumps({"job": self.job} | fields).encode()

    def act(self, action, **fields):
        (result,) = self._client.do_action((action, self._request(fields)), self._options)
        return json.loads(result.body.to_pybytes())

    def best(self):
        values = self._client.do_get(flight.Ticket(self._request({"best": True})), self._options).read_all()[0]
        return digests({"values": values})


@contextlib.contextmanager
def rejoined(servers):
    """Yields all that restarted servers hold of their job, and its workers."""
    shards = [Shard(address) for address in servers]
    manifest = shards[0].act("describe")
    found = {name: manifest[name] for name in ("settings", "layout")}
    found["progress"] = [shard.act("progress") for shard in shards]
    with joined(sw.Ticket(shards[0].job, servers, manifest["settings"], TOKEN)) as workers:
        found |= {"models": [contents(model) for _, model in workers], "places": places(workers)}
        yield found | {"best": [shard.best() for shard in shards]}, workers


@contextlib.contextmanager
def resumed(folder):
    """Yields all that a new job has from a checkpoint, the job and its workers."""
    with sw.Job(Net(), 2, shards=2, patience=9, checkpoint_dir=folder) as job, joined(job.ticket) as workers:
        job.pull(best := Net(), best=True)
        found = {"models": [contents(model) for _, model in workers], "places": places(workers), "best": contents(best)}
        names = "steps", "samples", "best_epoch", "history", "rule"
        yield found | {name: getattr(job.summary, name) for name in names}, job, workers


def matrix():
    return {"w": np.zeros((64, 80), np.float32)}


@contextlib.contextmanager
def _serving(folders, addresses=None):
    command = [Path(sw.__file__).parent / "bin" / "sparsewire", "serve", "--listen"]
    with contextlib.ExitStack() as stack:
        found = []
        for folder, address in zip(folders, addresses or ["127.0.0.1:0"] * len(folders), strict=True):
            server = subprocess.Popen([*command, address, "--state-dir", folder], stdout=subprocess.PIPE, text=True)
            stack.enter_context(server)
            stack.callback(server.terminate)
            found.append(server.stdout.readline().split()[-1])
        yield found


def _keep(source, name):
    shutil.copytree(source, name, ignore=shutil.ignore_patterns(".lock"))


def _write_state(name, shards, scratch, **settings):
    """A restart after the third epoch puts the last checkpoint between the best epoch and the journal."""
    folders = [scratch / name / f"shard-{i}" for i in range(shards)]
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second, contextlib.ExitStack() as stack:
        servers = first.enter_context(_serving(folders))
        job = stack.enter_context(sw.Job(Net(), 2, servers=servers, patience=9, period=2, **settings))
        train(workers := stack.enter_context(joined(job.ticket)), 3 * STEPS)
        first.close()
        second.enter_context(_serving(folders, servers))
        train(workers, 4 * STEPS)
        train(workers, 4 * STEPS + 2)
        time.sleep(3)  # for the journals, which the tests check
        _keep(scratch / name, name)
    _keep(name, again := scratch / f"{name}-again")
    with _serving(sorted(again.iterdir())) as servers, rejoined(servers) as (found, _):
        Path(f"{name}.json").write_text(json.dumps(found) + "\n")


def _write_second(scratch):
    _write_state("one-server", 1, scratch)
    _write_state("two-servers", 2, scratch, checkpoint_dir=scratch / "run")
    _keep(scratch / "run", "checkpoint")
    with resumed(scratch / "run") as (found, _, _):
        Path("checkpoint.json").write_text(json.dumps(found) + "\n")


def _write_first(scratch):
    with sw.Job(model := matrix(), 2, shards=2, checkpoint_dir=scratch) as job, sw.Worker(job.ticket, model) as worker:
        model["w"] += np.arange(80)
        worker.step()
    _keep(scratch, "first-checkpoint")


if __name__ == "__main__":
    os.environ |= {"SPARSEWIRE_TOKEN": TOKEN, "SPARSEWIRE_HISTORY": "off"}
    with tempfile.TemporaryDirectory() as folder:
        {"2fdb6b6": _write_second, "912b959": _write_first}[sys.argv[1]](Path(folder))
