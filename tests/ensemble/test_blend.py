from dataclasses import replace

import numpy as np
import pytest

from pipeline.ensemble.blend import Blend
from tests.ensemble.builders import RANDOM, SEARCHED, table_of

BLEND = Blend(
    weights={RANDOM: {"network": 0, "padding": 1}, SEARCHED: {"counting": 1}},
    weights_if_familiar={RANDOM: {"network": 1}, SEARCHED: {"reranker": 1}},
)


@pytest.mark.parametrize(
    ("collection", "facts", "scorer"),
    [
        (RANDOM, {"familiarity": 0.3}, "padding"),
        (RANDOM, {"familiarity": 0.7}, "network"),
        (SEARCHED, {"familiarity": 0.7}, "reranker"),
        (RANDOM, {"search_evidence": 1}, "padding"),
        (None, {"search_evidence": 1}, "counting"),
        (None, {"search_evidence": 0}, "padding"),
    ],
)
def test_a_graph_gets_the_weights_of_one_case_and_no_mixture(collection, facts, scorer):
    table = replace(table_of(np.ones(2)), **facts)
    assert BLEND.weights_of(table, collection) == {scorer: 1}


def test_a_blend_has_the_order_of_the_mean_rank_and_the_first_models_scale():
    table = table_of(np.ones(4), network=[10, 20, 30, 40], other=[999, 2, 1, 3])
    weights = {"tile:xla": {"network": 0.2, "other": 0.8}}
    blended = Blend(weights, weights).apply(table, None).scores["blend"]
    np.testing.assert_allclose(blended, [40, 20, 10, 30], atol=1e-6)
