"""Tables with a size, through killed processes, checkpoints and exports."""

import contextlib
import subprocess

import pytest
import safetensors.torch
import torch
from processes import sparsewire_children
from torch import nn

import sparsewire as sw
from sparsewire.core import binary

ROWS = 30_000
IDS = (ROWS ** torch.rand(120, 32, generator=torch.Generator().manual_seed(0))).long() - 1


def built(seed=0, sparse=True):
    torch.manual_seed(seed)
    return nn.Embedding(ROWS, 8, sparse=sparse)


def train(table, batches, worker=None):
    """Dense gradients come with weight decay."""
    optimizer = torch.optim.SGD(table.parameters(), 0.01, weight_decay=0 if table.sparse else 0.1)
    for ids in batches:
        optimizer.zero_grad()
        (table(ids.unique()) - 1).square().sum().backward()
        optimizer.step()
        if worker:
            worker.step(samples=len(ids))
    return table.weight.detach().clone()


def pulled(job, **options):
    job.pull(table := built(9), **options)
    return table.weight.detach()


def export(*arguments):
    return subprocess.run([binary.path(), "export", *arguments], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize(("workers", "error"), [(1, 0), (2, 0.03)])
def test_killed_shards_lose_no_row_and_a_retry_starts_from_them_all(sparse, workers, error):
    start, expected = built().weight.detach(), train(built(sparse=sparse), IDS)
    with sw.Job(table := built(sparse=sparse), workers, shards=2) as job:
        with sw.Worker(job.ticket, table) as worker:
            train(table, IDS[:60], worker)
            for process in sparsewire_children():
                if "private-server" in process.cmdline():
                    process.kill()
            train(table, IDS[60:], worker)
        assert (pulled(job) - expected).norm() <= error * (expected - start).norm()
        with sw.Worker(job.ticket, other := built(5), attempt=1):  # it has other first values
            assert (other.weight - expected).norm() <= 10 * error * (expected - start).norm()


@pytest.mark.parametrize("steps", [17, 30, 44, 59])
def test_a_retry_passes_over_no_step_whose_rows_were_lost(steps):
    with sw.Job(built(), 2, rule="whiten") as job:
        with contextlib.suppress(InterruptedError), sw.Worker(job.ticket, table := built()) as worker:
            train(table, torch.arange(steps)[:, None], worker)
            worker._collect()
            raise InterruptedError
        with sw.Worker(job.ticket, table := built(), attempt=1) as worker:
            assert worker.steps > steps - 48
            train(table, torch.arange(worker.steps, 70)[:, None], worker)
        assert (pulled(job) != built().weight).any(1).nonzero().ravel().tolist() == list(range(70))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_checkpoint_has_the_whole_table_now_and_at_the_best_epoch(workers, tmp_path):
    with sw.Job(built(), workers, shards=2, patience=5, checkpoint_dir=tmp_path / "run") as job:
        tables, seen = [built(sparse=False) for _ in range(workers)], []
        with contextlib.ExitStack() as stack:
            members = [stack.enter_context(sw.Worker(job.ticket, table, rank)) for rank, table in enumerate(tables)]
            for loss, batches in zip([2, 1, 3], IDS.chunk(3), strict=True):
                for table, worker in zip(tables, members, strict=True):
                    train(table, batches, worker)
                    worker.end_epoch(loss)
                seen.append(pulled(job))
        last, best = pulled(job), pulled(job, best=True)
    assert (best - seen[1]).norm() <= 0.02 * (workers - 1) * (seen[2] - seen[1]).norm()
    assert export(tmp_path / "run", tmp_path / "model").returncode == 0
    assert torch.equal(safetensors.torch.load_file(tmp_path / "model")["weight"], last)
    with sw.Job(built(3), 3, shards=3, patience=5, checkpoint_dir=tmp_path / "run") as job:
        assert torch.equal(pulled(job), last)
        assert torch.equal(pulled(job, best=True), best)


def test_a_running_job_is_exported_with_its_rows_and_a_servers_folder_is_not_taken_for_it(standing, tmp_path):
    server = standing("--state-dir", tmp_path / "state")
    with sw.Job(table := built(), 1, servers=[server]) as job:
        with sw.Worker(job.ticket, table) as worker:
            expected = train(table, IDS, worker)
        assert "with --servers" in export(tmp_path / "state" / job.ticket.job, tmp_path / "model").stderr
        assert export("--servers", server, job.ticket.job, tmp_path / "model").returncode == 0
    assert torch.equal(safetensors.torch.load_file(tmp_path / "model")["weight"], expected)


@pytest.mark.parametrize("ahead", [True, False])
def test_a_worker_that_names_its_coming_ids_hears_of_no_other_row(ahead):
    batches = torch.arange(10).expand(150, -1)
    with sw.Job(model := nn.Sequential(built()), 2) as job:
        with sw.Worker(job.ticket, model) as worker:
            if ahead:
                worker.look_ahead(lambda start, stop: {"0": batches[worker.steps :][start:stop]})
            train(model[0], batches[:75], worker)
            with sw.Worker(job.ticket, other := nn.Sequential(built()), 1) as peer:
                train(other[0], [torch.arange(5, ROWS)], peer)
            train(model[0], batches[75:], worker)
        assert torch.equal(model[0].weight[10:], built().weight[10:]) == ahead
    assert (job.summary.tensors["0.weight"]["bytes_down"] < ROWS) == ahead
