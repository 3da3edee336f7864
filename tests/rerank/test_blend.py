import numpy as np
import pytest

from pipeline.ensemble.blend import BlendFitter, Ranked, in_order_of, ranks, weights_for
from pipeline.rerank.reranker import Reranker

DEFAULT = {"network": 0.6, "reranker": 0.25, "counting": 0.15}
ONES = np.ones(300, int)


def blend_fitter(graphs, **noise):
    """Each part is the truth plus that much noise."""
    rng, made = np.random.default_rng(0), []
    for _ in range(graphs):
        truth = rng.normal(size=len(ONES))
        parts = {k: ranks(truth + rng.normal(0, v, len(truth)), ONES) for k, v in noise.items()}
        made.append(Ranked(parts, np.exp(truth), np.arange(len(truth))))
    return BlendFitter("layout", made, 0)


def test_weights_leave_the_default_as_graphs_grow_many():
    few, many = (
        blend_fitter(n, network=2, reranker=0.1, counting=0.5).choose(DEFAULT) for n in (3, 60)
    )
    assert DEFAULT["reranker"] < few["reranker"] < 0.5 and many["reranker"] > 0.7
    assert sum(few.values()) == pytest.approx(1)


def test_a_part_that_does_harm_gets_no_weight_even_with_few_graphs():
    weights = blend_fitter(3, network=1, reranker=99, counting=0.5).choose(DEFAULT)
    assert weights["reranker"] == 0 < weights["counting"]


def test_a_graphs_familiarity_chooses_between_the_weights():
    new, familiar = ({"layout:xla:random": {part: 1}} for part in ("untrained", "network"))
    tables = {"shortlist": 5, "small_effect": 1, "fitted_configs": 1, "robust_fit": False}
    reranker = Reranker("layout", None, 0, 1, None, new, familiar, **tables)
    assert reranker.weights_of(None, 0, 0) == {"untrained": 1}
    assert reranker.weights_of(None, 0, 0.75) == {"network": 0.75, "untrained": 0.25}


def test_the_candidates_choose_between_a_sources_weights():
    by_collection = {
        "layout:xla:default": {"network": 0.5, "counting": 0.5},
        "layout:xla:random": {"network": 0.8, "padding": 0.2},
        "layout:nlp:default": {"network": 1},
        "layout:nlp:random": {"network": 1},
    }

    def rules(collection, evidence):
        weights = weights_for(by_collection, collection, evidence)
        return weights["counting"], weights["padding"]

    assert rules("layout:xla:default", 0) == rules("layout:xla:random", 0) == (0, 0.2)
    assert (rules("layout:xla:random", 1), rules("layout:nlp:default", 1)) == ((0.5, 0), (0, 0))
    assert rules(None, 1) == (0.25, 0)


def test_a_blend_keeps_the_networks_scale_and_the_rest_of_a_list_behind():
    network, rows = np.array([5.0, 1, 4, 2, 3]), np.array([1, 3, 4])
    blended = in_order_of(np.array([9.0, 8, 7]), rows, network, np.ones(5))
    np.testing.assert_allclose(blended, [5, 3, 4, 2, 1], atol=1e-6)
