"""What users stored with earlier releases opens whole. Their Keras stages are tested beside Keras."""

import json
import pickle
from pathlib import Path

import pytest
import released
import released_second
from models import accuracy
from pyspark.ml import PipelineModel

import sparsewire as sw

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_saved_estimator_fits(spark):
    df = released.frame(spark)
    assert accuracy(sw.TorchEstimator.load(str(FIXTURES / "torch-estimator-format-1")).fit(df).transform(df)) > 0.95


def test_a_saved_pipeline_predicts(spark):
    predictions = PipelineModel.load(str(FIXTURES / "pipeline-format-1")).transform(released.frame(spark))
    assert predictions.columns == ["features", "label", "output", "prediction", "p"]
    assert accuracy(predictions) > 0.95


@pytest.mark.parametrize(("module", "name"), [("_errors", "DataError"), ("spark.pytorch.collate", "Batch")])
def test_a_saved_function_finds_a_class_that_has_moved(module, name):
    assert pickle.loads(f"csparsewire.{module}\n{name}\n.".encode()) is getattr(sw, name)


def test_a_saved_model_predicts_classes_once_it_is_given_a_task_and_repeats_no_softmax(spark):
    (fitted,) = PipelineModel.load(str(FIXTURES / "pipeline-format-1")).stages
    for stage in fitted, fitted.copy().setParams(task="binary", threshold=0.9):
        rows = stage.transform(released.frame(spark)).collect()
        assert [list(row.p) for row in rows] == [pytest.approx(row.output, abs=1e-6) for row in rows]
    assert all(row.prediction == (row.p[1] > 0.9) for row in rows)


@pytest.mark.parametrize("name", ["baskets", "narrow"])
def test_a_stage_of_the_second_release_predicts_as_it_did_also_once_it_is_saved_again(spark, tmp_path, name):
    fitted = sw.TorchModel.load(str(FIXTURES / "second-release" / name))
    fitted.save(str(tmp_path / "again"))
    wanted = json.loads((FIXTURES / "second-release" / "predictions.json").read_text())[name]
    for stage in fitted, sw.TorchModel.load(str(tmp_path / "again")):
        for found, then in zip(released_second.predictions(stage, spark), wanted, strict=True):
            assert found[0] + found[1] == pytest.approx(then[0] + then[1], abs=1e-6)
            assert found[2:] == then[2:]
