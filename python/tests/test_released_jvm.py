"""Stages that release 2fdb6b6 saved from Java open in Python. clusters/test_jvm.py opens them in Java."""

import dataclasses
import json
from pathlib import Path

import pytest
import released_jvm

import sparsewire as sw

STORED = Path(__file__).parent / "fixtures" / "jvm"
THEN = json.loads(STORED.with_suffix(".json").read_text())


def test_a_pipeline_predicts_as_it_did_and_has_its_summary(spark):
    pipeline = sw.load_pipeline(str(STORED / "pipeline"))
    rows = pipeline.transform(spark.range(20).selectExpr("id", "sin(id) AS x", "cos(3 * id) AS y")).orderBy("id")
    found = [[row.output[0], row.predictedLabel] for row in rows.collect()]
    assert found == [[pytest.approx(output, abs=1e-5), label] for output, label in THEN["predictions"]]
    summary = pipeline.stages[1].summary
    fields = json.loads(json.dumps(dataclasses.asdict(summary))) | {"reduction": summary.reduction}
    assert fields.items() >= THEN["summary"].items()


def test_an_estimator_has_its_settings(spark):
    stage = sw.TorchEstimator.load(str(STORED / "estimator"))
    names = "label_col", "learning_rate", "lr_schedule", "epochs", "metrics", "model_fn"
    assert list(map(stage.getOrDefault, names)) == [*THEN["settings"], ["accuracy"], released_jvm.make_model]
