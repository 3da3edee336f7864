import numpy as np

from pipeline.formats.npz import graph_from_arrays
from pipeline.models.inference import score_examples
from tests.builders import layout_arrays
from tests.models.gnn.builders import build_network


def test_node_costs_add_up_to_the_score_before_the_pooled_head():
    network, example = build_network(graph_from_arrays(layout_arrays()), "model.pooled=0")
    costs = network.node_costs(example, np.array([3, 0]), 200_000)
    expected = score_examples([network], [example], np.inf)[0][0, [3, 0]]
    np.testing.assert_allclose(np.log1p(costs.sum(axis=1)), expected, atol=1e-6)
