"""Embedding tables, which are exchanged row by row."""

import copy
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from models import accuracy, estimator, table
from torch import nn

import sparsewire as sw
from sparsewire.bench.clicks import auc
from sparsewire.core import binary

ROWS = 50_000


class Net(nn.Module):
    def __init__(self, kind=nn.Embedding):
        super().__init__()
        self.before, self.table, self.after = nn.Linear(64, 80), kind(ROWS, 6, sparse=True), nn.Linear(3, 3)
        self.table.weight.data = torch.randn(ROWS, 6, generator=torch.Generator().manual_seed(0))
        for dense in self.before, self.after:
            nn.init.zeros_(dense.weight), nn.init.zeros_(dense.bias)


def dense(rows, width, sparse):
    return nn.Embedding(rows, width)


def train(net, after_step, steps=200, ids=None, decay=0.0, optimizer=torch.optim.SGD, **options):
    optimizer, rng = optimizer(net.table.parameters(), 0.05, **options), torch.Generator().manual_seed(1)
    for step in range(steps):
        rows = torch.randint(ROWS, (16, 1), generator=rng) if ids is None else ids(step)
        (net.table(rows) - 3).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        net.table.weight.data.mul_(1 - decay)
        after_step()


@pytest.mark.parametrize(
    ("kind", "settings", "options"),
    [
        (nn.Embedding, {}, {}),
        (nn.EmbeddingBag, {"rule": "follow", "shards": 3}, {}),
        (nn.Embedding, {"staleness": 0}, {"momentum": 0.9}),
        (nn.Embedding, {}, {"decay": 0.002}),
        (dense, {}, {}),
        (dense, {}, {"optimizer": torch.optim.AdamW}),
        (dense, {}, {"optimizer": torch.optim.Adam, "weight_decay": 1e-5}),
    ],
)
def test_a_worker_whose_peer_never_comes_gives_the_table_of_a_plain_loop(kind, settings, options):
    start, alone, net, got = (Net(kind) for _ in range(4))
    train(alone, lambda: None, **options)
    with sw.Job(net, 2, **settings) as job:
        with sw.Worker(job.ticket, net) as worker:
            train(net, worker.step, **options)
            with worker.center():  # the moves have not waited for the last push
                midway = copy.deepcopy(net)
        job.pull(got)
    moved = (alone.table.weight - start.table.weight).norm()
    assert (got.table.weight - alone.table.weight).norm() < 0.02 * moved
    assert (midway.table.weight - alone.table.weight).norm() < 0.6 * moved
    if "weight_decay" not in options:  # which Adam turns into moves of every row
        assert job.summary.tensors["table.weight"]["bytes_up"] < (8 if options else 3) * 200 * 16 * 10
    assert not net.table.weight._backward_hooks


def test_an_exchange_leaves_the_other_rows_of_the_shared_vector_alone():
    with sw.Job(net := Net(), 1, staleness=0) as job, sw.Worker(job.ticket, net) as worker:
        untouched = worker._staging.values[64 * 80 + 80 :][600 : 6 * ROWS]
        untouched[:] = np.nan
        train(net, worker.step, ids=lambda step: torch.tensor([[step % 100]]))
        assert np.isnan(untouched).all()
        assert net.table.weight.isfinite().all()


@pytest.mark.parametrize("rule", ["whiten", "follow"])
@pytest.mark.parametrize(("kind", "decay"), [(nn.Embedding, 0), (dense, 0), (dense, 0.00025)])
def test_a_rare_row_is_not_diluted_and_a_frequent_one_does_not_overshoot(rule, kind, decay):
    def work(rank):
        with sw.Worker(job.ticket, net := nets[rank], rank, wait_for=4) as worker:
            train(net, worker.step, ids=lambda step: torch.tensor([[0], [1 + 200 * rank + step]]), decay=decay)

    start, nets = Net().table.weight.detach(), [Net(kind) for _ in range(4)]
    with sw.Job(got := Net(kind), 4, rule=rule, staleness=1 if decay else None) as job:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        job.pull(got)
    kept = (1 - decay) ** (800 - 4 * (torch.arange(800)[:, None] % 200))  # after its one step
    rare = 0.9 * start[1:801] * (1 - decay) ** 800 + 0.3 * kept
    torch.testing.assert_close(got.table.weight[1:801], rare, atol=0.1 if decay else 0.05, rtol=0)
    torch.testing.assert_close(got.table.weight[801:], start[801:] * (1 - decay) ** 800, atol=0, rtol=0.02)
    near = 0.4 if kind is dense else 0.1  # a scan passes over moves that are small beside the other rows'
    torch.testing.assert_close(got.table.weight[0], torch.full([6], 3.0 - 30 * decay), atol=near, rtol=0)


def test_a_worker_of_another_framework_takes_part():
    arrays = {name: tensor.numpy() for name, tensor in Net().state_dict().items()}
    with sw.Job(got := Net(), 1) as job:
        with sw.Worker(job.ticket, arrays) as worker:
            for row in range(100):
                arrays["table.weight"][row] += 1
                worker.step()
        job.pull(got)
    moves = (got.table.weight - Net().table.weight).detach()
    np.testing.assert_allclose(moves.mean(1), np.arange(ROWS) < 100, atol=0.01)


def test_a_short_table_and_a_tied_one_stay_under_the_rule():
    net = nn.Sequential(nn.Embedding(500, 4), nn.Embedding(5000, 4), nn.Embedding(5000, 4), nn.Linear(4, 5000, False))
    net[3].weight = net[2].weight
    with sw.Job(net) as job:
        assert job.ticket.settings["tables"] == "1"


def test_a_fit_has_a_default_optimizer_for_sparse_gradients(spark):
    ids = np.random.default_rng(0).integers(0, 40, 600)
    df = table(spark, features=ids * 1000, label=ids % 2)
    stage = estimator(
        model_fn=lambda: nn.Sequential(nn.Embedding(ROWS, 4, sparse=True), nn.Linear(4, 2)),
        optimizer_fn=None,
        learning_rate=0.1,
        validation=0.1,
    )
    assert accuracy(stage.fit(df).transform(df)) == 1


def test_auc_counts_pairs_and_halves_ties():
    assert auc(torch.tensor([1.0, 2, 2, 3]), torch.tensor([0, 0, 1, 1])) == 3.5 / 4


@pytest.mark.long
def test_the_clicks_benchmark_reports_auc_beside_ddp():
    flags = [
        "--workload",
        "clicks",
        "--workers",
        "2",
        "--steps",
        "200",
        "--marks",
        "1",
        "--rates",
        "4",
        "--method",
        "whiten",
        "--method",
        "ddp",
    ]
    lines = subprocess.check_output([binary.path(), "bench", *flags], text=True, timeout=200).splitlines()
    assert all(name in lines[2] for name in ("AUC frequent", "AUC rare", "samples/s"))
    assert [float(line.split()[3].rstrip("%")) > 70 for line in lines[3:5]] == [True, True]
