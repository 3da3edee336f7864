from functools import partial

import pytest

from benchmarks.stress_graphs import dense, hub
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph.states import Budget
from pipeline.models.gnn.dedup import make_indexers
from tests.builders import layout_arrays
from tests.models.gnn.builders import build_network


@pytest.mark.parametrize(("graph", "small"), [(hub, 60), (partial(dense, node_count=500), 2000)])
def test_the_work_grows_with_the_graph_and_not_with_its_square(graph, small):
    def work(size):
        network, example = build_network(graph(size))
        blocks = list(network.collator().index_in_blocks(example, 2**25))
        rounds = []
        for block in blocks:
            for index in block.branches.values():
                rounds += index.rounds
        copies = sum(len(block.copies.part) for block in blocks if block.copies)
        return copies + sum(int(step.received.sum()) for step in rounds)

    assert work(10 * small) < 15 * work(small)


def test_repeated_layers_add_no_states():
    def states(sites):
        graph = graph_from_arrays(layout_arrays(sites=sites, configs=300))
        network, example = build_network(graph)
        return make_indexers(network.settings, example)[0].index(Budget()).last.size

    assert states(440) < 3 * states(44)
    assert states(1760) < 1.5 * states(440)
