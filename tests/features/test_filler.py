import numpy as np

from pipeline.features.filler import fill_lists, ranks
from pipeline.formats.npz import read_npz
from tests.features.builders import USUAL, two_dots


def fill_all_nodes(graph, filler="all"):
    return fill_lists(graph, ranks(graph.node_feat), np.arange(len(graph.opcode)), filler)


def test_the_filler_differs_from_axis_0():
    graph = two_dots([[USUAL, USUAL]])
    assert fill_all_nodes(graph)[0, 134:].tolist() == [1, 0, -1, -1, -1, -1]
    assert fill_all_nodes(graph)[0, 21:27].tolist() == [2, 256, -1, -1, -1, -1]
    assert fill_all_nodes(graph, "axes")[0, 21:27].tolist() == [2, 256, 0, 0, 0, 0]
    np.testing.assert_array_equal(fill_all_nodes(graph, "none"), graph.node_feat)


def test_the_filler_equals_that_of_the_protobufs(sample):
    expected = list(sample.glob("expected/minus_one/*.npz"))
    assert len(expected) == 16
    for path in expected:
        graph = read_npz(next(sample.glob(f"npz/**/{path.name}")))
        np.testing.assert_array_equal(fill_all_nodes(graph), np.load(path)["node_feat"], path.name)
