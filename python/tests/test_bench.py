"""`sparsewire bench`, as a user runs it."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sparsewire.bench import models, workloads

pytestmark = pytest.mark.long


def bench(flags, *paths):
    command = [Path(sys.executable).with_name("sparsewire"), "bench", *flags.split(), *paths]
    return subprocess.run(command, capture_output=True, text=True, timeout=280)


def measure(flags, *paths):
    finished = bench(f"--json {flags}", *paths)
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
    return result, {row["method"]: row for row in result["rows"] if row["best"] or row.get("diverged")}


def test_the_go_workload_saves_traffic_at_no_cost_in_loss():
    methods = "--method whiten --method follow --method easgd --method solo --method follow:period=9,rate=1e6"
    result, rows = measure(f"{methods} --steps 512 --rates 1")
    assert result["data"].startswith("generated")
    assert rows["easgd"]["bytes"] == pytest.approx(4 * 512 / 8 * 8 * result["parameters"], rel=0.05)
    assert rows["follow"]["reduction"]["easgd"] > 90
    assert rows["follow"]["loss"] < min(rows["easgd"]["loss"], rows["solo"]["loss"])
    assert rows["whiten"]["reduction"]["easgd"] > 22
    assert rows["whiten"]["loss"] < rows["follow"]["loss"]
    assert rows["follow:period=9"]["diverged"]


def test_a_users_file_across_standing_servers_with_a_report(standing, tmp_path):
    x = np.random.default_rng(0).normal(size=(500, 3))
    data = tmp_path / "<b>&.csv"
    data.write_text("kind;a;b;c\n" + "".join(f"{'yes' if a > b else 'no'};{a};{b};{c}\n" for a, b, c in x))
    flags = (
        f"--servers {standing()},{standing()} --workers 2 --steps 200 --label kind --report {tmp_path / 'page.html'}"
    )
    finished = bench(flags, "--data", data)

    assert float(re.search(r"^follow +[\d.]+x +\S+ +([\d.]+)%", finished.stdout, re.M)[1]) > 90
    page = (tmp_path / "page.html").read_text()
    assert page.count("<svg") == 3
    assert all(text in page for text in ("&lt;b&gt;&amp;.csv", "1.weight", "averaging:period=128"))
    assert not re.search(r"<script|src=|href=|ZgotmplZ|NaN", page)


def test_pytorch_peers_run_on_shaped_links_whose_counters_agree():
    methods = " ".join(f"--method {method}" for method in ("follow", "easgd", "ddp", "ddp-fp16", "powersgd"))
    result, rows = measure(f"--workload workload:halves --workers 2 --steps 200 --rates 1 --link 1gbit {methods}")
    assert all(row["accuracy"] > 0.85 for row in rows.values())
    # A ring all-reduce between two workers sends the model once each way in every step.
    assert rows["ddp"]["bytes"] == pytest.approx(200 * 2 * 4 * result["parameters"], rel=0.05)
    assert rows["ddp-fp16"]["reduction"]["ddp"] == pytest.approx(2, rel=0.05)
    assert rows["powersgd"]["reduction"]["ddp"] > 5
    for run in result["runs"]:
        payload = run["kernel"]["bytes"] - 66 * run["kernel"]["packets"]
        assert payload == pytest.approx(run["curve"][-1]["bytes"], rel=0.05)


def test_rates_are_searched_on_the_first_seed_and_the_best_runs_on_the_others(tmp_path: Path) -> None:
    flags = "--workers 2 --steps 60 --marks 1 --seeds 2 --method follow --method easgd:rate=0.1 --report"
    result, rows = measure(flags, tmp_path / "chart.svg")
    runs = [run for run in result["runs"] if run["method"] == "follow"]
    losses = {run["rate"]: run["curve"][-1]["loss"] if run["curve"] else np.inf for run in runs if run["seed"] == 0}
    best = min(losses, key=losses.get)
    assert {best / 2, best * 2} <= losses.keys()
    assert [run["rate"] for run in runs if run["seed"] == 1] == [best]
    assert (rows["follow"]["rate"], rows["follow"]["seeds"]) == (best, 2)
    assert [run["rate"] for run in result["runs"] if run["method"] == "easgd"] == [0.1, 0.1]
    chart = (tmp_path / "chart.svg").read_text()
    assert chart.startswith("<svg")
    assert chart.count("<circle") == 2


def test_one_process_stands_in_for_ddp_beside_compressed_diloco_and_muon_under_whiten():
    methods = "--method ddp --method pooled --method sparse-diloco:period=8,density=0.1 --method whiten-muon:rate=4"
    _, rows = measure(f"--workload workload:halves --workers 2 --steps 96 --rates 1 --marks 1 {methods}")
    assert all(row["accuracy"] > 0.8 for row in rows.values())
    assert rows["pooled"]["loss"] == pytest.approx(rows["ddp"]["loss"], rel=0.01)
    assert rows["pooled"]["bytes"] == pytest.approx(rows["ddp"]["bytes"], rel=0.05)
    assert rows["sparse-diloco:period=8,density=0.1"]["reduction"]["ddp"] > 100


def test_diloco_and_muon_learn_across_a_delay() -> None:
    methods = "--method diloco:period=8,momentum=0.5 --method ddp-muon:rate=4 --method follow"
    result, rows = measure(f"--workload workload:halves --workers 2 --steps 60 --rates 1 --link 2ms {methods}")
    assert all(row["accuracy"] > 0.8 for row in rows.values())
    # Seven periods end, and then the run. Each time, both workers send 2 bytes a weight.
    assert rows["diloco:period=8,momentum=0.5"]["bytes"] == pytest.approx(8 * 2 * 2 * result["parameters"], rel=0.05)
    assert rows["ddp-muon"]["bytes"] == pytest.approx(60 * 2 * 4 * result["parameters"], rel=0.05)
    for run in result["runs"]:
        assert run["kernel"]["bytes"] > 0.9 * run["curve"][-1]["bytes"]


def test_a_killed_workers_replacement_goes_on_with_the_schedule(tmp_path: Path) -> None:
    flags = "--workload workload:recording --workers 2 --steps 80 --kill --method averaging:period=16,rate=1 --data"
    (run,) = measure(flags, tmp_path)[0]["runs"]
    assert (run["replacement"]["killed_at"], run["replacement"]["resumed_at"]) == (40, 32)
    assert run["curve"][-1]["steps"] == 80
    killed, replacement, survivor = sorted((np.loadtxt(path) for path in tmp_path.iterdir()), key=len)
    assert survivor == pytest.approx(0.1 * np.minimum(1, 2 - np.arange(80) / 40))
    assert killed == pytest.approx(survivor[:40])
    assert replacement == pytest.approx(survivor[32:])


@pytest.mark.parametrize(("flags", "workers"), [("--link 1gbit,2ms", 2), ("", 1)])
def test_the_go_workload_survives_a_kill_in_each_run(flags: str, workers: int) -> None:
    methods = "--method follow:period=8 --method averaging:period=8"
    result, _ = measure(f"--kill --workers {workers} --steps 60 --marks 4 --rates 1 {methods} {flags}")
    for run in result["runs"]:
        assert 16 <= run["replacement"]["resumed_at"] < run["replacement"]["killed_at"] == 30
        assert run["curve"][-1]["steps"] == 60


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--workload lstm", "needs --data with a text file"),
        ("--workload workload:incomplete", "must return a dict of model_fn"),
        ("--data nowhere.csv", "nowhere.csv: no such file"),
        ("--report nowhere/page.html", "--report: open nowhere/page.html"),
        ("--workload cnn --python no-such-python", "cannot start a trainer"),
    ],
)
def test_a_mistake_gets_one_line(flags, message):
    finished = bench(f"--workers 1 {flags}")
    assert finished.returncode == 1
    assert message in finished.stderr
    assert len(finished.stderr.splitlines()) == 1


@pytest.mark.parametrize("name", ["cnn", "resnet", "lstm", "transformer"])
def test_each_workload_gives_its_model_a_loss(name, tmp_path):
    for split in "train", "t10k":
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(bytes(16 + 4 * 784))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(bytes(8 + 4))
    (tmp_path / "text").write_text("0123456789" * 1000)
    workload = workloads.load(name, str(tmp_path if name in ("cnn", "resnet") else tmp_path / "text"))
    (x, y), module = workload.test, workload.model_fn()
    assert workload.loss_fn(module(x), y).item() == pytest.approx(np.log(10), abs=1)


def test_a_caffe_solver_is_a_workload(tmp_path):
    (text := tmp_path / "text").write_text("0123456789" * 1000)
    solver = Path(__file__).parents[1] / "examples" / "caffe" / "lstm_solver.prototxt"
    flags = "--workers 2 --steps 48 --rates 1 --marks 1 --method pruned --method easgd"
    _, rows = measure(flags, "--workload", solver, "--data", text)
    assert rows["pruned"]["reduction"]["easgd"] > 3
    assert rows["pruned"]["loss"] < 0.5


def test_the_fine_tuning_example_hides_the_words_that_it_asks_for(tmp_path: Path) -> None:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "masked_words.py"))
    fields = []
    for word in "cat", "dog":  # the third token of each row of 16
        (tmp_path / word).write_text(f"one two {word} and so it goes on and on for a long long time now " * 20)
        fields.append(example["workload"](str(tmp_path / word)))
    assert torch.equal(fields[0]["train"][0], fields[1]["train"][0])
    workload = SimpleNamespace(**fields[0])
    (x, y), module = workload.test, workload.model_fn()
    optimizer = workload.optimizer_fn(module.parameters())
    for _ in range(20):
        optimizer.zero_grad()
        workload.loss_fn(module(workload.train[0][:2]), workload.train[1][:2]).backward()
        optimizer.step()
    assert torch.equal(module(x).argmax(-1), y)
    assert not torch.equal(workload.model_fn()(x).argmax(-1), y)


def test_the_resnet_has_a_million_weights_and_the_transformer_cannot_see_ahead():
    assert sum(p.numel() for p in models.resnet().parameters()) > 1e6
    transformer, text = models.CharTransformer(5, 4, 64, 2).eval(), torch.tensor([[1, 2, 3, 4], [1, 2, 3, 0]])
    with torch.no_grad():
        first, second = transformer(text)
    assert torch.allclose(first[:3], second[:3], atol=1e-5)


def test_kernels_reports_every_column():
    finished = bench("kernels --parameters 300000")
    assert re.findall(r"(?m)^300000 +(\w+) .* ms +[\d.]+x +[\d.]+x$", finished.stdout) == ["whiten", "follow"]
    whitened = re.findall(r"(?m)^(\d+x\d+) +\d+ µs +[\d.]+ ns +\d+ µs +[\d.]+x$", finished.stdout)
    assert whitened == ["64x64", "128x128", "128x1024"]


def test_slowed_workers_batches_are_recorded_and_plotted(tmp_path):
    """Which way they move depends on the machine's load. test_balance.py checks that with a clock of its own."""
    methods = "--method follow:staleness=0,balance=off --method follow:staleness=0"
    result, _ = measure(
        f"--workers 2 --speeds 1,6 --batch-size 128 --steps 400 --marks 2 --rates 1 {methods} --report",
        tmp_path / "page.html",
    )
    (off, _), (slow, fast) = (
        [[t["batch"] for t in pace["timings"]] for pace in run["paces"]] for run in result["runs"]
    )
    assert set(off) == {128}
    assert slow[0] == fast[0] == 128
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<svg"), page.count(">worker 1<")) == (7, 4)


def test_quality_does_not_fall_with_more_workers():
    one, sixteen = (
        measure(f"--method follow:rate=1 --steps 512 --marks 1 --workers {n}")[1]["follow"] for n in (1, 16)
    )
    assert sixteen["accuracy"] > one["accuracy"]
