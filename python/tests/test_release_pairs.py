"""The released client with today's server, and today's client with the released server. `make released` builds it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sparsewire as sw
from sparsewire.core import binary

RELEASED = Path(__file__).parents[2] / ".tools" / "released" / "python"
BINARIES = {"released": RELEASED / "sparsewire" / "bin" / "sparsewire", "today's": binary.path()}
#: All that the release could do with standing servers: rules, shards, buffers, tiny tensors, patience, checkpoints,
#: a rejoin and a server's restart.
PROGRAM = """if True:
    import sys, numpy as np, sparsewire as sw
    from concurrent.futures import ThreadPoolExecutor

    folder, *servers = sys.argv[1:]
    target = np.random.default_rng(0).standard_normal(40_000, np.float32)
    target[5] = 300
    make = lambda: {"w": np.zeros(40_000, np.float32), "n": np.zeros(2, int)} | {
        f"tiny{i}": np.zeros(4, np.float32) for i in range(400)
    }

    def train(job, rank, epochs, between=lambda: None):
        with sw.Worker(job.ticket, model := make(), rank, wait_for=2) as worker:
            while worker.epochs < epochs:
                for _ in range(96):
                    model["w"] += 0.02 * (target - model["w"])
                    model["n"] += 1
                    worker.step(1.0)
                worker.end_epoch(1 / (1 + worker.epochs))
                between(worker.epochs, rank)

    def restart(epoch, rank):
        if (epoch, rank) == (3, 0):
            print("restart", flush=True)
            input()

    for rule, epochs, between in ("follow", 6, restart), ("follow", 8, None), ("pruned", 12, None), ("easgd", 14, None):
        with sw.Job(model := make(), 2, servers=servers, rule=rule, patience=50, checkpoint_dir=folder, lease=5) as job:
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda rank: train(job, rank, epochs, between or (lambda *_: None)), range(2)))
            job.pull(model)
            if not between:
                job.pull(make(), best=True)
        assert len(job.summary.history) == epochs and model["n"][0] > 300, (rule, job.summary, model["n"])
        assert np.abs(model["w"] - target).mean() < 0.1, rule
    print(sw.__file__)
"""


@pytest.mark.parametrize(("client", "server"), [("released", "today's"), ("today's", "released")])
def test_a_client_works_with_a_server_of_the_other_release(standing, tmp_path, client, server):
    servers = [standing("--state-dir", tmp_path / name, program=BINARIES[server]) for name in "ab"]
    environment = os.environ | ({"PYTHONPATH": str(RELEASED)} if client == "released" else {})
    command = [sys.executable, "-c", PROGRAM, tmp_path / "run", *servers]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "restart\n"
        standing.processes[1].kill()
        standing.processes[1].wait(30)
        # The released server's state folder is taken up by today's, as in an upgrade.
        standing("--state-dir", tmp_path / "b", listen=servers[1])
        package = job.communicate("\n", timeout=200)[0]
    assert job.returncode == 0
    assert package.startswith(str(RELEASED)) == (client == "released")


def test_a_released_server_says_what_it_is_too_old_for(standing):
    model = {"w": np.zeros(4), "ids": np.array([2**40 + 1])}
    servers = [standing(program=BINARIES["released"])]
    with pytest.raises(sw.SparsewireError, match=r"the server is too old to keep .* integers beyond 2\*\*24"):
        sw.Job(model, servers=servers)
    job = sw.Job({"w": np.zeros(4)}, servers=servers)
    with job, pytest.raises(sw.SparsewireError, match="the server is too old for a callback to stop a fit: upgrade it"):
        job._stop()


def matrix():
    return {"w": np.zeros((100, 100), np.float32)}


def test_a_job_that_names_no_rule_follows_on_a_released_server_and_says_so(standing):
    servers = [standing(program=BINARIES["released"])]
    with pytest.warns(RuntimeWarning, match='too old for the rule "whiten", so this job uses "follow"'):
        job = sw.Job(model := matrix(), 2, servers=servers)
    with job:
        with sw.Worker(job.ticket, local := matrix()):
            local["w"] += 1
        job.pull(model)
    assert (job.summary.rule, job.summary.period, job.summary.density) == ("follow", 24, 0.095)
    assert model["w"] == pytest.approx(1)
    for settings in {"rule": "whiten"}, {"bandwidth": "1mbit"}:
        with pytest.raises(sw.SparsewireError, match=f"the server is too old for {next(iter(settings))}"):
            sw.Job(matrix(), 2, servers=servers, **settings)


def test_a_lone_worker_is_not_altered_by_a_released_server(standing):
    moves = np.random.default_rng(0).standard_normal((100, 100, 100), np.float32)
    with sw.Job(model := matrix(), rule="pruned", servers=[standing(program=BINARIES["released"])]) as job:
        with sw.Worker(job.ticket, local := matrix()) as worker:
            for move in moves:
                local["w"] += move
                worker.step()
        job.pull(model)
    assert model["w"] == pytest.approx(moves.sum(0), abs=1e-4)


def test_a_released_checkpoint_goes_on_under_whiten(tmp_path):
    program = """if True:
        import sys, numpy as np, sparsewire as sw
        model = {"w": np.zeros((100, 100), np.float32)}
        with sw.Job(model, 2, shards=2, checkpoint_dir=sys.argv[1]) as job, sw.Worker(job.ticket, model) as worker:
            model["w"] += 3
            worker.step()
    """
    environment = os.environ | {"PYTHONPATH": str(RELEASED)}
    subprocess.run([sys.executable, "-c", program, tmp_path], env=environment, check=True, timeout=100)
    with (
        sw.Job(matrix(), 2, shards=2, checkpoint_dir=tmp_path) as job,
        sw.Worker(job.ticket, local := matrix()) as worker,
    ):
        assert (job.summary.rule, worker.steps) == ("whiten", 1)
        assert local["w"] == pytest.approx(3)


def test_an_agent_refuses_messages_of_another_version():
    finished = subprocess.run([binary.path(), "agent", "--messages=0"], capture_output=True, text=True, timeout=60)
    assert "speaks version 0 of the agent's messages" in finished.stderr
