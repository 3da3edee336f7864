import networkx as nx
import numpy as np
import pytest

import pipeline
from pipeline.demo import programs
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph import opcodes
from tests.builders import layout_arrays


@pytest.fixture(params=[programs.cnn, programs.transformer])
def arrays(request):
    return layout_arrays(family=request.param)


def flow(arrays):
    return nx.DiGraph(arrays["edge_index"][:, ::-1].tolist())


@pytest.mark.parametrize("hops", [0, 1, 2, 3])
def test_pruning_agrees_with_networkx(arrays, hops):
    whole, sites = flow(arrays), set(arrays["node_config_ids"].tolist())
    distance = nx.multi_source_dijkstra_path_length(whole.to_undirected(), sites, cutoff=hops)
    inside = whole.subgraph(distance).edges
    walked = {(u, v) for u, v in inside if not hops or min(distance[u], distance[v]) < hops}
    pruned = pipeline.to_networkx(graph_from_arrays(arrays), hops=hops)
    assert set(pruned) == set(distance)
    assert set(pruned.edges) == walked


def test_without_pruning_the_whole_graph_is_exported(arrays):
    exported = pipeline.to_networkx(graph_from_arrays(arrays))
    assert set(exported.edges) == set(flow(arrays).edges)
    site = exported.nodes[int(arrays["node_config_ids"][0])]
    assert site["opcode"] in ("dot", "convolution") and site["group"] == 0


def test_links_join_sites_through_layout_preserving_operations(arrays):
    whole, sites = flow(arrays), arrays["node_config_ids"].tolist()
    passable = np.flatnonzero(opcodes.PRESERVES_LAYOUT[arrays["node_opcode"]]).tolist()
    expected = {
        (source, target)
        for source in sites
        for target in sites
        if source != target
        and target
        in nx.single_source_shortest_path(whole.subgraph([*passable, source, target]), source, 9)
    }
    assert set(pipeline.to_networkx(graph_from_arrays(arrays), hops=0, link=True).edges) == expected
    assert expected - set(whole.edges)
