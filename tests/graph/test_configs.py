import numpy as np

from pipeline.formats.npz import graph_from_arrays
from pipeline.graph.configs import partition
from pipeline.graph.ties import find_ties
from tests.builders import layout_arrays


def test_hiding_operand_slots_keeps_the_outputs():
    graph = graph_from_arrays(layout_arrays())
    hidden = graph.configs.without_operand_slots().expand()
    np.testing.assert_array_equal(hidden[..., :6], graph.configs.expand()[..., :6])
    assert (hidden[..., 6:] == -1).all()


def test_merging_keeps_the_count_of_duplicates():
    arrays = layout_arrays(configs=5)
    distinct = np.unique(arrays["node_config_feat"], axis=0)
    configs = find_ties(arrays["node_config_ids"], [distinct[[0, 1, 0, 0, 1, 2]]])
    merged, number = configs.merge_duplicates()
    assert merged.counts[number].tolist() == [3, 2, 3, 3, 2, 1]
    np.testing.assert_array_equal(merged.expand()[number], configs.expand())


def test_partition_is_exact_where_a_64_bit_key_would_overflow():
    choices = np.zeros((200, 3), np.uint8)
    choices[0, 1] = choices[199, 2] = 1
    assert len(partition(choices, np.full(200, 16), 3).example) == 3
