"""Job and Worker, on PyTorch modules."""

import pytest
import torch
from torch import nn

import sparsewire as sw

# CUDA is the one part that a machine may lack. Where there is a GPU, every test here runs on it too.
pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])


def train(make, device, steps=320, rate=0.05, **settings):
    """Has two workers, in turn, learn which half of their input is larger. Returns the centre, them and the summary."""
    center, models = make(), [make().to(device) for _ in range(2)]
    optimizers = [torch.optim.SGD(model.parameters(), rate) for model in models]
    with sw.Job(center, workers=2, **settings) as job:
        with sw.Worker(job.ticket, models[0], 0) as first, sw.Worker(job.ticket, models[1], 1) as second:
            for _ in range(steps):
                for model, optimizer, worker in zip(models, optimizers, (first, second), strict=True):
                    x, y = problem(model, 32)
                    optimizer.zero_grad()
                    loss = nn.functional.cross_entropy(model(x).float(), y)
                    loss.backward()
                    optimizer.step()
                    worker.step(loss)
        job.pull(center.to(device))
    return center.eval(), models, job.summary


def problem(model, rows):
    x = torch.randn(rows, 16)
    first = next(model.parameters())
    return x.to(first), (x[:, :8].sum(1) > x[:, 8:].sum(1)).long().to(first.device)


def accuracy(model):
    x, y = problem(model, 2000)
    return (model(x).argmax(1) == y).float().mean().item()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_weights_of_every_float_type_train(dtype, device):
    center, _, summary = train(
        lambda: nn.Sequential(nn.Linear(16, 512), nn.ReLU(), nn.Linear(512, 2)).to(dtype), device
    )
    assert accuracy(center) > 0.95
    assert next(center.parameters()).dtype == dtype
    assert 0 < summary.loss < 0.4


def test_batchnorm_statistics_are_the_workers_exact_mean(device):
    def make():
        return nn.Sequential(nn.Linear(16, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 2))

    center, (a, b), _ = train(make, device)
    assert accuracy(center) > 0.95
    assert torch.equal(center[1].running_var, (a[1].running_var + b[1].running_var) / 2)
    assert center[1].num_batches_tracked == 320


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(16, 64).requires_grad_(False)
        self.frozen.weight.copy_(torch.eye(16).repeat(4, 1))
        self.frozen.bias.zero_()
        self.first, self.second, self.head = nn.Linear(64, 64), nn.Linear(64, 64), nn.Linear(64, 2)
        self.second.weight = self.first.weight
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))

    def forward(self, x):
        return self.head(self.second(self.first(self.frozen(x)).relu()))


def test_frozen_weights_never_travel_and_tied_ones_once(device):
    center, _, summary = train(Tied, device)
    assert accuracy(center) > 0.95
    assert center.second.weight is center.first.weight
    assert torch.equal(center.frozen.weight.cpu(), Tied().frozen.weight)
    assert set(summary.tensors) == {"first.weight", "first.bias", "second.bias", "head.weight", "head.bias"}


def test_frozen_weights_that_differ_are_refused(device):
    other = Tied().to(device)
    other.frozen.bias += 1
    with sw.Job(Tied()) as job, pytest.raises(sw.SparsewireError, match=r'frozen tensor "frozen\.bias" differs'):
        sw.Worker(job.ticket, other)


def test_memory_format_does_not_matter(device):
    start, local = nn.Conv2d(3, 4, 2), nn.Conv2d(3, 4, 2).to(device, memory_format=torch.channels_last)
    with sw.Job(start) as job, sw.Worker(job.ticket, local):
        assert torch.equal(local.weight.cpu(), start.weight)


def test_bfloat16_weights_gather_corrections_below_their_precision(device):
    mover, watcher = (
        nn.ParameterList([torch.ones(4, dtype=t, device=device)]) for t in (torch.float32, torch.bfloat16)
    )
    with sw.Job(mover, workers=2, period=1, density=1) as job:
        with sw.Worker(job.ticket, mover, 0) as a, sw.Worker(job.ticket, watcher, 1) as b:
            for _ in range(500):
                mover[0].data += 1e-3  # bfloat16 steps by 8e-3 here
                a.step()
                b.step()
    assert watcher[0].tolist() == pytest.approx([1.25] * 4, abs=0.01)


def test_a_lazy_module_is_explained(device):
    with pytest.raises(ValueError, match='tensor "weight" has no values yet'):
        sw.Job(nn.LazyLinear(3, device=device))
