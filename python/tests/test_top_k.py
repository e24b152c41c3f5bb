import numpy as np
import pytest
from models import table

import sparsewire as sw


@pytest.mark.parametrize(("count", "k"), [(9001, 3), (700, 40), (5, 8)])
def test_top_k_finds_what_all_the_products_would(spark, count, k):
    queries, items = np.split(np.random.default_rng(0).standard_normal((300 + count, 6)), [300])
    names = [f"item {n}" for n in range(count)]
    found = sw.top_k(table(spark, id=2**62 + np.arange(300), vector=queries), table(spark, id=names, vector=items), k)
    found, scores = found.orderBy("query", "rank").toPandas(), queries @ items.T
    best = np.argsort(-scores)[:, :k]
    assert found["item"].tolist() == [names[n] for n in best.ravel()]
    assert found["query"].tolist() == np.repeat(2**62 + np.arange(300), best.shape[1]).tolist()
    assert found["rank"].tolist() == list(range(1, best.shape[1] + 1)) * 300
    assert found["score"].to_numpy() == pytest.approx(np.take_along_axis(scores, best, 1).ravel(), abs=1e-5)


def test_top_k_names_a_bad_vector_and_takes_no_items(spark):
    good = table(spark, id=[1, 2], vector=[[1.0, 2.0], [3.0, 4.0]])
    assert sw.top_k(good, good.limit(0), 1).count() == 0
    with pytest.raises(sw.DataError, match="the vector of item 2 holds a null, a NaN"):
        sw.top_k(good, table(spark, id=[1, 2], vector=[[1.0, 2.0], [3.0, None]]), 1)
    with pytest.raises(Exception, match="the vector of query 7 has 1 values, and the items have 2"):
        sw.top_k(table(spark, id=[7], vector=[[1.0]]), good, 1).collect()
    with pytest.raises(sw.DataError, match="vector"):
        sw.top_k(good.drop("vector"), good, 1)
    with pytest.raises(ValueError, match="k must be a whole number of at least 1, got 0"):
        sw.top_k(good, good, 0)
