import numpy as np

from pipeline.demo import costs, programs
from pipeline.features.filler import ranks
from pipeline.formats.hlo import Module
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph.signatures import compute_signatures, label_relatives


def site_signatures(family, seed, sites, nodes):
    rng = np.random.default_rng(seed)
    program = family(rng, sites, nodes)
    layouts, runtime = costs.simulate_layout_runs(program, "random", 2, rng)
    configs = {"node_config_ids": layouts.nodes, "node_config_feat": layouts.expand() * 1.0}
    graph = graph_from_arrays(
        Module(program.module).arrays() | configs | {"config_runtime": runtime}
    )
    return np.unique(compute_signatures(graph, ranks(graph.node_feat), 4)[layouts.nodes])


def test_width_depth_and_the_length_of_an_activation_make_no_new_architecture():
    short, long = (site_signatures(programs.cnn, *size) for size in [(0, 32, 160), (1, 48, 4000)])
    np.testing.assert_array_equal(short, long)
    other = site_signatures(programs.transformer, 0, 22, 110)
    assert not np.isin(other, short).any()
    assert label_relatives([short, other, long]).tolist() == [0, 1, 0]
