"""Generated fits against plain loops. `--seeds 0:1000` runs more of them."""

import copy
import random
from collections import Counter

import numpy as np
import pytest
import torch
from generated import Case, known_only

import sparsewire as sw


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(*map(int, metafunc.config.getoption("seeds").split(":"))))


@pytest.fixture
def in_zone(spark):
    yield lambda zone: spark.conf.set("spark.sql.session.timeZone", zone)
    spark.conf.unset("spark.sql.session.timeZone")


def steps_of(case, folder):
    """Returns the rows of each step, from the batches that the workers noted."""
    noted = [list(map(float, line.split())) for file in folder.iterdir() for line in file.read_text().splitlines()]
    assert {row % 1 for batch in noted for row in batch} == {0.25 if case.settings["decode_fn"] else 0}
    return [[int(row) for row in batch] for batch in noted]


def joined(batches, settings, rows):
    """A step takes `accumulate` batches' worth of rows, or all that its pass has left if that is one more."""
    flat, size = [row for batch in batches for row in batch], settings["batch_size"] * settings["accumulate"]
    cuts = [cut for cut in range(size, rows, size) if rows - cut > 1]
    return [step.tolist() for epoch in np.reshape(flat, (-1, rows)) for step in np.split(epoch, cuts)]


def plain_loop(case, fitted, steps):
    for seed in torch.manual_seed, np.random.seed, random.seed:
        seed(case.settings["seed"])
    model = case.settings["model_fn"]().float()
    if "unseeded" in case.name:
        model.mixing = fitted.mixing
    start, optimizer = copy.deepcopy(model), case.settings["optimizer_fn"](model.parameters())
    for rows in steps:
        optimizer.zero_grad()
        loss = case.loss(model, rows)
        if loss.isnan() and case.settings.get("loss_fn") is known_only:  # its gradient would be NaN too
            continue
        if (
            loss.isnan()
            and case.settings["accumulate"] > 1
            and isinstance(case.settings.get("loss_fn"), torch.nn.Module)
        ):
            continue  # with nothing to count, there is no gradient
        loss.backward()
        if case.settings["clip_grad_norm"]:
            torch.nn.utils.clip_grad_norm_(model.parameters(), case.settings["clip_grad_norm"])
        optimizer.step()
    return start, model


def flat(module):
    return torch.cat([tensor.flatten().float() for tensor in module.state_dict().values() if tensor.ndim])


def test_a_fit_keeps_its_promises(spark, tmp_path, in_zone, seed):
    (log := tmp_path / "log").mkdir()
    print((case := Case(seed, log)).name)
    in_zone(case.zone)
    df, settings = case.frame(spark), case.settings
    fitted = sw.TorchEstimator(**settings).fit(df)

    # Each row counts once, and a held-out row never.
    batches = steps_of(case, log)
    seen = Counter(row for batch in batches for row in batch)
    held = sorted(set(range(case.rows)) - set(seen))
    if settings["validation"] != 0.3:
        assert held == (np.flatnonzero(case.held).tolist() if settings["validation"] else [])
    assert seen.total() == settings["epochs"] * len(seen) == fitted.summary.samples
    if settings["num_workers"] == 1:
        assert set(seen.values()) == {settings["epochs"]}
        # One worker is the plain loop.
        start, model = plain_loop(case, fitted.module, joined(batches, settings, len(seen)))
        assert (flat(fitted.module) - flat(model)).norm() < 1e-3 * (flat(model) - flat(start)).norm()
    else:
        assert min(fitted.summary.passes) >= 1

    # There is one model, and its columns mean what they say.
    with torch.no_grad():
        if held and (loss := case.loss(fitted.module, held)).isfinite():
            assert fitted.summary.validation_loss == pytest.approx(loss.item(), rel=1e-4)
        alone = torch.cat([case.output(fitted.module, [row]) for row in range(case.rows)])
    in_zone("Europe/Lisbon")
    if case.saves:
        fitted.save(str(tmp_path / "model"))
        fitted = sw.TorchModel.load(str(tmp_path / "model"))
    found = sorted(fitted.transform(df).select("row", "output", "prediction").collect())
    assert np.array([row.output for row in found]) == pytest.approx(alone.reshape(case.rows, -1).numpy(), abs=1e-4)
    served = torch.tensor([row.output for row in found])
    assert np.array([row.prediction for row in found]) == pytest.approx(
        case.goal.prediction(served).double().numpy(), rel=1e-5
    )
