from dataclasses import replace

import pytest

from pipeline import read_graph
from pipeline.graph.identity import hash_structure
from tests.builders import layout_arrays, tile_arrays, with_nodes_shuffled
from tests.released.test_stored import STORED


@pytest.mark.parametrize("make_arrays", [layout_arrays, tile_arrays])
def test_the_order_of_nodes_and_edges_does_not_matter(make_arrays):
    shuffled = with_nodes_shuffled(make_arrays())
    shuffled["edge_index"] = shuffled["edge_index"][::-1]
    assert hash_structure(read_graph(shuffled)) == hash_structure(read_graph(make_arrays()))


def test_a_feature_an_opcode_or_an_edge_makes_another_graph():
    graph = read_graph(layout_arrays())
    features, opcode, edges = graph.node_feat.copy(), graph.opcode.copy(), graph.edges.copy()
    features[5, 21] += 1
    opcode[5] += 1
    edges[5] = edges[5, ::-1]
    changes = [{}, {"node_feat": features}, {"opcode": opcode}, {"edges": edges}]
    assert len({hash_structure(replace(graph, **change)) for change in changes}) == 4


def test_the_hash_that_bundles_store_stays_the_same():
    assert hash_structure(read_graph(STORED / "format1/layout.npz")) == "23521e25ab0a"
