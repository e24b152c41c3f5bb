"""The Keras stages that release 912b959 saved open whole."""

from pathlib import Path

import pytest
import released

import sparsewire as sw

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("kind", ["estimator", "model"])
def test_a_saved_stage_predicts(spark, kind):
    df, path = released.frame(spark), str(FIXTURES / f"keras-{kind}-format-1")
    fitted = sw.KerasModel.load(path) if kind == "model" else sw.KerasEstimator.load(path).fit(df)
    rows = fitted.transform(df).collect()
    assert sum(row.prediction == row.label for row in rows) > 0.95 * len(rows)
    assert list(rows[0].p) == pytest.approx(rows[0].output, abs=1e-6)
