"""Tables of raw ids under Job and Worker, where the rows live on the shards."""

import contextlib
import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from processes import sparsewire_children
from torch import nn

import sparsewire as sw
from sparsewire.core.keyed import shards


class Net(nn.Module):
    def __init__(self, width=8, **settings):
        super().__init__()
        torch.manual_seed(0)
        self.table = sw.Embedding(width, **settings)

    def rows(self):
        """Returns each key's values, and then its sum of squares."""
        records = self.table.table.file().read()[0]
        return {int(r["key"]): [*r["values"].tolist(), float(r["squares"])] for r in records}


def train(net, batches, worker=None, target=1.0):
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for ids in batches:
        optimizer.zero_grad()
        (net.table(ids) - target).square().sum().backward()
        optimizer.step()
        if worker:
            worker.step(samples=len(ids))
    return net


def pulled(job, net=None, **options):
    job.pull(net := net or Net(), **options)
    return net


def skewed(steps=120):
    return (3000 ** torch.rand(steps, 32, generator=torch.Generator().manual_seed(0))).long() * 10**15


def assert_same(got, expected, tolerance=1e-5):
    assert got.keys() == expected.keys()
    torch.testing.assert_close(
        *(torch.tensor([rows[k] for k in got]) for rows in (got, expected)), atol=tolerance, rtol=1e-5
    )


@pytest.mark.parametrize(("ahead", "count"), [(False, 1), (True, 3)])
def test_a_lone_worker_with_a_small_cache_gives_the_table_of_a_plain_loop(ahead, count, monkeypatch):
    monkeypatch.setattr(shards, "_CACHE_BYTES", 60_000)
    batches = skewed()
    with sw.Job(net := Net(), 1, shards=count) as job:
        with sw.Worker(job.ticket, net) as worker:
            if ahead:
                worker.look_ahead(lambda start, stop: {"table": batches[worker.steps :][start:stop]})
            held = max(len(train(net, [ids], worker).table.table.cache) for ids in batches)
        expected = train(Net(), batches).rows()
        assert_same(pulled(job).rows(), expected)
    assert held < len(expected) / 2
    with pytest.raises(sw.SparsewireError, match="are on the job's shards"):
        net.table([1])


def test_a_rare_row_is_not_diluted_and_a_frequent_one_does_not_overshoot():
    def batches(rank):
        return [["hot", f"{rank} {step}"] for step in range(200)]

    def work(rank):
        with sw.Worker(job.ticket, nets[rank], rank, wait_for=4) as worker:
            train(nets[rank], batches(rank), worker)

    nets, rare = [Net(learning_rate=1) for _ in range(4)], [f"2 {step}" for step in range(100, 200)]
    with sw.Job(Net(), 4, shards=2) as job, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
        got = pulled(job).eval().table
    alone = train(Net(learning_rate=1), batches(2)).eval().table
    assert got(rare).mean().item() == pytest.approx(alone(rare).mean().item(), rel=0.2)
    torch.testing.assert_close(got("hot"), torch.ones(8), atol=0.05, rtol=0)
    assert sum(name.startswith(b"\x012 ") for name in got.table.file().read()[1]) == 200


def test_rounding_leaves_no_lasting_error_in_rows_that_one_of_two_workers_trains():
    ids, targets = torch.arange(50), torch.randn(50, 32, generator=torch.Generator().manual_seed(0))
    with sw.Job(train(Net(32), [ids], target=-targets), 2) as job:
        with sw.Worker(job.ticket, net := Net(32, learning_rate=2)) as worker:
            train(net, [ids] * 1000, worker, targets)
        assert (pulled(job, Net(32)).eval().table(ids) - targets).square().mean().sqrt() < 0.03


def test_a_worker_hears_only_of_the_rows_that_it_needs():
    start = train(Net(64), [torch.arange(20_000)])
    with sw.Job(start, 2) as job:
        with sw.Worker(job.ticket, net := Net(64), 0) as worker:
            train(net, torch.arange(10).expand(50, -1), worker)
            with sw.Worker(job.ticket, other := Net(64), 1) as peer:
                train(other, [torch.arange(20_000, 40_000)], peer)
            train(net, torch.arange(10).expand(50, -1), worker)
        assert len(pulled(job, Net(64)).rows()) == 40_000
    assert job.summary.bytes_down < 40_000


def test_a_killed_shard_and_a_retried_worker_lose_no_row_and_no_state():
    with sw.Job(net := Net(), 1, shards=2) as job:
        with contextlib.suppress(InterruptedError), sw.Worker(job.ticket, net) as worker:
            train(net, skewed()[:60], worker)
            for process in sparsewire_children():
                if "private-server" in process.cmdline():
                    process.kill()
            train(net, skewed()[60:], worker)
            worker.end_epoch()
            raise InterruptedError
        assert_same(pulled(job).rows(), train(Net(), skewed()).rows())
        with sw.Worker(job.ticket, net := Net(), attempt=1) as worker:
            train(net, skewed(1), worker)
        before, after = train(Net(), skewed()).rows(), pulled(job).rows()
        assert all(after[key][-1] > before[key][-1] for key in skewed(1)[0].tolist() if key > 10**17)


@pytest.mark.parametrize("steps", [17, 30, 44, 59])
def test_a_retry_passes_over_no_step_whose_rows_were_lost(steps):
    with sw.Job(Net(), 2, rule="whiten") as job:
        with contextlib.suppress(InterruptedError), sw.Worker(job.ticket, net := Net()) as worker:
            train(net, torch.arange(steps)[:, None], worker)
            worker._collect()
            raise InterruptedError
        with sw.Worker(job.ticket, net := Net(), attempt=1) as worker:
            assert worker.steps > steps - 48
            train(net, torch.arange(worker.steps, 70)[:, None], worker)
        assert pulled(job).rows().keys() == set(range(70))


def test_a_job_resumes_with_other_numbers_of_shards_and_workers(tmp_path):
    with sw.Job(net := Net(), 1, shards=3, checkpoint_dir=tmp_path, checkpoint_seconds=0.05) as job:
        with sw.Worker(job.ticket, net) as worker:
            for part in skewed(400).chunk(20):
                train(net, part, worker)
                with worker.center():
                    pass
        first = pulled(job).rows()
    with sw.Job(Net(), 4, shards=2, checkpoint_dir=tmp_path) as job:
        assert job.resumed_steps == 400
        assert pulled(job).rows() == first
    with pytest.raises(ValueError, match="another model"):
        sw.Job(Net(4), 1, checkpoint_dir=tmp_path)
    for part in tmp_path.glob("*.rows"):
        part.write_bytes(part.read_bytes()[:-1])
    with pytest.raises(sw.SparsewireError, match=r"\.rows: the file of rows is damaged"):
        sw.Job(Net(), 1, checkpoint_dir=tmp_path)


def test_the_best_epoch_has_its_own_rows_also_after_a_restart(tmp_path):
    with sw.Job(net := Net(), 1, shards=2, patience=5, checkpoint_dir=tmp_path) as job:
        with sw.Worker(job.ticket, net) as worker:
            for epoch, loss in enumerate([2, 1, 3]):
                train(net, [[0, epoch + 1]] * 3, worker)
                worker.end_epoch(loss)
        best = pulled(job, best=True).rows()
        assert_same(best, train(Net(), [[0, 1]] * 3 + [[0, 2]] * 3).rows())
    with sw.Job(Net(), 1, patience=5, checkpoint_dir=tmp_path) as job:
        assert pulled(job, best=True).rows() == best
        assert pulled(job).rows().keys() == {0, 1, 2, 3}


def test_min_count_counts_over_all_workers_and_over_one_pass():
    with sw.Job(Net(min_count=3), 2) as job:
        for rank in range(2):
            with sw.Worker(job.ticket, net := Net(min_count=3), rank) as worker:
                for _ in range(4):
                    train(net, [[1], [1], [10 + rank]], worker)
                    worker.end_epoch()
        assert pulled(job).rows().keys() == {1}


def test_an_id_that_some_jobs_in_a_row_have_not_seen_is_forgotten():
    net, kept = train(Net(forget_after=2), [[1, 2, 3]]), []
    for ids in [1], [2], [1]:
        with sw.Job(net, 1) as job:
            with sw.Worker(job.ticket, net) as worker:
                train(net, [ids], worker)
            kept.append(set(pulled(job, net).rows()))
    assert kept == [{1, 2, 3}, {1, 2}, {1, 2}]


def test_a_full_shard_stops_the_job_with_a_checkpoint_and_says_how_many_are_needed(standing, tmp_path):
    def run(servers):
        with sw.Job(net := Net(256), 1, servers=servers, checkpoint_dir=tmp_path) as job:
            with sw.Worker(job.ticket, net) as worker:
                worker.plan(45_000)
                train(net, torch.arange(worker.samples, 45_000).split(300), worker)
            return job.resumed_steps, pulled(job, Net(256)).table.table.file().rows

    with pytest.raises(sw.SparsewireError, match=r"no memory for more rows .* needs up to [2-4] shards"):
        run([standing("--memory", "45MB")])
    resumed, rows = run([standing("--memory", "45MB") for _ in range(3)])
    assert resumed > 0
    assert rows == 45_000


@pytest.mark.parametrize("private", [True, False])
def test_a_job_starts_from_more_rows_than_its_shards_could_hold(private, standing, tmp_path):
    def start():
        return copy.deepcopy(first)

    first, batches = train(Net(256), [torch.arange(60_000)]), torch.arange(59_900, 60_100).split(10)
    where = {"shards": 2} if private else {"servers": [standing("--memory", "30MB") for _ in range(2)]}
    with sw.Job(start(), 1, checkpoint_dir=tmp_path, **where) as job:
        with sw.Worker(job.ticket, net := Net(256)) as worker:
            train(net, batches[:10], worker)
            for process in sparsewire_children():
                if "private-server" in process.cmdline():
                    process.kill()
            train(net, batches[10:], worker)
        got = pulled(job, Net(256)).eval().table
    ids = torch.arange(60_101)
    torch.testing.assert_close(got(ids)[:-1], train(start(), batches).eval().table(ids)[:-1])
    with sw.Job(Net(256), 1, checkpoint_dir=tmp_path) as job:
        assert torch.equal(pulled(job, Net(256)).eval().table(ids), got(ids))


def test_a_worker_with_other_tables_is_refused():
    with sw.Job(Net(), 1) as job, pytest.raises(sw.SparsewireError, match=r"widths \{'table': 4\}, and the job's"):
        sw.Worker(job.ticket, Net(4))
