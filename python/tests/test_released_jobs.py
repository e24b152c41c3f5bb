"""The state folders and checkpoints of earlier releases open whole, and their jobs go on."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import released_jobs
from released_jobs import LOSSES, STEPS, loss, train
from safetensors import safe_open

import sparsewire as sw

FIXTURES = Path(__file__).parent / "fixtures" / "jobs"


def cut_to(found, then):
    """Leaves out the fields that have been added since, and the last digits of sums that are computed anew."""
    if isinstance(found, dict) and isinstance(then, dict):
        return {name: cut_to(found[name], then[name]) for name in then if name in found}
    if isinstance(found, list) and isinstance(then, list) and len(found) == len(then):
        return list(map(cut_to, found, then))
    return pytest.approx(found, rel=1e-9) if isinstance(found, float) else found


def assert_as_the_release_found(found, name):
    then = json.loads((FIXTURES / f"{name}.json").read_text())
    assert cut_to(found, then) == then


def goes_on(workers):
    """Trains to the end of the last epoch."""
    model = workers[0][1]
    before = loss(model.eval(), 1000).item()
    train([(worker, net.train()) for worker, net in workers], len(LOSSES) * STEPS)
    assert loss(model.eval(), 1000).item() < before


@pytest.mark.parametrize("name", ["one-server", "two-servers"])
def test_a_servers_state_opens_whole_and_its_job_goes_on(standing, tmp_path, name):
    folders = sorted(shutil.copytree(FIXTURES / name, tmp_path / name).iterdir())
    for (job,) in map(Path.iterdir, folders):
        with safe_open(max(job.glob("checkpoint-*")), "numpy") as file:
            state = json.loads(file.metadata()["state"])
        assert json.loads((job / "journal.json").read_text())["state"]["serial"] > state["serial"]
        assert (state["settings"]["rule"], state["settings"]["tables"]) == ("whiten", "0")

    servers = [standing("--state-dir", folder) for folder in folders]
    with released_jobs.rejoined(servers) as (found, workers):
        assert_as_the_release_found(found, name)
        # Only the journal knows of the fourth epoch. No replica has come back, so the workers repeat it.
        assert [len(progress["history"]) for progress in found["progress"]] == [4] * len(servers)
        assert [worker.epochs for worker, _ in workers] == [3, 3]
        assert found["models"][0]["extra_state"] == {"steps": 4 * STEPS}
        note = released_jobs.Shard(servers[0]).act("read_note", best=True, note={"epoch": 0, "rank": 0})
        assert json.loads(json.loads(base64.b64decode(note["data"]))["trained"]["_extra_state"]) == [
            "dict",
            [["steps", 2 * STEPS]],
        ]
        goes_on(workers)
    for shard in map(released_jobs.Shard, servers):
        status = shard.act("status", detail=True)
        assert (status["steps"], status["best_epoch"], status["restarts"]) == (120, 6, 2)
        assert [epoch["validation_loss"] for epoch in status["history"]] == LOSSES


def test_a_checkpoint_of_two_shards_with_a_table_opens_whole_and_its_job_goes_on(tmp_path):
    with released_jobs.resumed(shutil.copytree(FIXTURES / "checkpoint", tmp_path / "run")) as (found, job, workers):
        assert_as_the_release_found(found, "checkpoint")
        assert (found["steps"], found["best_epoch"], found["models"][0]["extra_state"]) == (84, 2, {"steps": 42})
        goes_on(workers)
    assert (job.summary.steps, job.summary.best_epoch) == (120, 6)
    assert [epoch["validation_loss"] for epoch in job.summary.history] == LOSSES


def test_the_first_releases_checkpoint_goes_on_under_todays_rule(tmp_path):
    folder = shutil.copytree(FIXTURES / "first-checkpoint", tmp_path / "run")
    with safe_open(max(folder.glob("checkpoint-*")), "numpy") as file:
        assert json.loads(file.metadata()["state"])["settings"]["rule"] == "follow"
        stored = file.get_tensor("w")
    assert stored == pytest.approx(np.tile(np.arange(80), (64, 1)), abs=12)  # that release rounded a last push
    with sw.Job(model := released_jobs.matrix(), 2, shards=2, checkpoint_dir=folder) as job:
        with sw.Worker(job.ticket, local := released_jobs.matrix()) as worker:
            assert (job.summary.rule, worker.steps) == ("whiten", 1)
            assert (local["w"] == stored).all()
            local["w"] += 1
            worker.step()
        job.pull(model)
    assert model["w"] == pytest.approx(stored + 1, abs=1e-3)
