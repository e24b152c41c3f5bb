"""How the values of the Java stages' Params reach Python. clusters/test_jvm.py runs whole jobs."""

import math

import sparsewire as sw
from sparsewire.spark.jvm import values


def test_a_stage_hands_over_what_has_a_name_and_gets_the_same_back():
    settings = {"loss_fn": math.dist, "lr_schedule": "cosine", "metrics": ["auc", math.hypot], "output_col": None}
    stage = sw.TorchEstimator(model_fn=lambda: None, **settings)
    java = values.hand_over(stage)
    assert java == {"lossFn": "math:dist", "lrSchedule": "cosine", "metrics": ["auc", "math:hypot"], "outputCol": None}
    assert [param.name for param in stage.params if stage.isSet(param)] == ["model_fn"]
    assert values.from_java(java | {"monitor": "max:auc"}) == settings | {"monitor": "max:auc"}
