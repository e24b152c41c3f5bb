"""What the generated settings promise. A test in internal/dev/settingsgen keeps them up to date."""

import dataclasses
import inspect
import pickle

import numpy as np
import pytest

import sparsewire as sw
from sparsewire.core.settings import JobSettings
from sparsewire.spark.fit import resuming


@pytest.mark.parametrize("kind", [sw.TorchEstimator, sw.CaffeEstimator])
def test_help_shows_every_setting_with_its_default(kind):
    stage, keywords = kind(), inspect.signature(kind).parameters.values()
    shown = {keyword.name: keyword.default for keyword in keywords if keyword.kind is keyword.KEYWORD_ONLY}
    assert shown == {param.name: stage.getOrDefault(param) for param in stage.params}
    assert shown.keys() > vars(JobSettings()).keys()


def test_help_shows_a_jobs_settings():
    assert list(inspect.signature(sw.Job).parameters) == ["model", "workers", *vars(JobSettings()), "_run"]


def test_a_keyword_is_set_even_to_its_default_and_survives_a_pickle():
    stage = pickle.loads(pickle.dumps(sw.CaffeEstimator(features_col="features", period=3)))
    assert [param.name for param in stage.params if stage.isSet(param)] == ["features_col", "period"]


def test_caffe_refuses_a_setting_that_its_files_decide():
    with pytest.raises(ValueError, match="CaffeEstimator has no setting 'accumulate'"):
        sw.CaffeEstimator(accumulate=2)


def test_a_run_has_the_identity_that_stored_checkpoints_hold(spark):
    """A new setting fails this if it has a default other than None and is not beside the run."""
    settings = sw.TorchEstimator(model_fn=dict, task="binary", shuffle=False, period=3, epochs=7)._settings()

    def identity(**changes):
        return resuming.identity(dataclasses.replace(settings, **changes), [], spark.range(3), np.zeros(2))["id"]

    assert identity() == "c2472241895eefc6531469f8c1b4ca260a7e387f48a33f45c1b76abfdd548f0a"
    assert identity() == identity(epochs=9, timeout=5, verbose=False)
    assert identity() != identity(period=4)
