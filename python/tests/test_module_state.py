"""What training changes beside the weights comes back from a job, and is in its export."""

import json
import subprocess

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from torch import nn

import sparsewire as sw
from sparsewire.core import binary
from sparsewire.core.extra_state import undisturbed


class Stateful(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("center", torch.zeros(2), persistent=False)
        self.register_buffer("peak", torch.tensor([-torch.inf, torch.inf]))
        self.register_buffer("count", torch.tensor([2**40 + 1, 0]))
        self.register_buffer("constant", torch.ones(3), persistent=False)
        self.low, self.lazy, self.table, self.length = torch.tensor(torch.inf), None, (torch.zeros(1),), 1
        self.view, self.seen = self.weight.detach()[0], []
        self.frozen = nn.Parameter(torch.ones(1), requires_grad=False)

    def observe(self, x):
        self.center += x
        self.peak.copy_(torch.stack([self.peak[0].clamp(min=x), self.peak[1].clamp(max=x)]))
        self.count += x
        self.low, self.lazy = self.low.clamp(max=x), np.full(2, x)
        self.table, self.length = (torch.zeros(x),), x
        self.seen.append(x)

    def get_extra_state(self):
        return tuple(self.seen)

    def set_extra_state(self, state):
        self.seen = list(state)


def state(model):
    tensors = model.center, model.peak, model.count, model.low, model.lazy
    return [*(None if t is None else t.tolist() for t in tensors), len(model.table[0]), model.length, model.seen]


def observed(*values):
    model = Stateful()
    for x in values:
        model.observe(x)
    return model


def test_the_best_epochs_state_comes_back_and_outlives_its_job(tmp_path):
    for epochs in [(3, 2.0), (5, 1.0), (1, 3.0)], [(9, 4.0)]:
        with sw.Job(Stateful(), patience=9, checkpoint_dir=tmp_path) as job:
            with sw.Worker(job.ticket, local := Stateful()) as worker:
                for x, loss in epochs:
                    local.observe(x)
                    worker.step()
                    worker.end_epoch(loss)
            job.pull(best := Stateful(), best=True)
            job.pull(last := Stateful())
        assert (state(best), state(last)) == (state(observed(3, 5)), state(local))
    assert state(last) == state(observed(3, 5, 1, 9))


def test_an_export_is_what_a_pull_gives_and_names_the_rest(tmp_path):
    with sw.Job(pulled := Stateful(), 2, checkpoint_dir=tmp_path / "run") as job:
        members = [(local := Stateful(), sw.Worker(job.ticket, local, rank)) for rank in range(2)]
        for (local, worker), x in zip(members, (2, 7), strict=True):
            local.observe(x)
            local.weight.data += x
            worker.step()
            worker.close()
        job.pull(pulled)
    assert state(pulled)[:4] == [[7, 7], [7, 2], [2**40 + 6, 4], 2]
    command = [binary.path(), "export", tmp_path / "run", tmp_path / "m"]
    said = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stderr
    with safetensors.safe_open(tmp_path / "m", "pt") as file:
        assert json.loads(file.metadata()["sparsewire.extra_state"]) == {"_extra_state": '["tuple", [7]]'}
    assert {name: tensor.tolist() for name, tensor in safetensors.torch.load_file(tmp_path / "m").items()} == {
        name: getattr(pulled, name).tolist() for name in ("weight", "bias", "center", "peak", "count", "low")
    }
    lists = ["frozen, constant", "lazy, length, table", "center, low", "_extra_state"]
    assert [line.rpartition(": ")[2] for line in said.splitlines()] == lists


@pytest.mark.parametrize("size", [10, 1000])
def test_a_cache_comes_with_its_length_or_not_at_all(size):
    def build():
        (model := nn.Sequential(nn.utils.spectral_norm(nn.Linear(2, 2)))).mask, model.length = None, 0
        return model

    with sw.Job(pulled := build()) as job:
        with sw.Worker(job.ticket, local := build()):
            local.mask, local.length = torch.ones(size, size).triu(), size
            local(torch.ones(2))
        job.pull(pulled)
    assert (pulled.length, pulled.mask is None) == ((10, False) if size == 10 else (0, True))


def test_a_trial_leaves_no_attribute_changed():
    with undisturbed(model := Stateful()):
        model.observe(4)
        model.count -= 4
        model.added = torch.ones(1)
    assert state(model) == state(Stateful())
    assert not hasattr(model, "added")
