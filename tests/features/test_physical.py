import numpy as np

from tests.features.builders import SWAPPED, USUAL, columns_by_row, two_dots
from tests.networks import format_1_example


def test_physical_columns_of_a_worked_example():
    graph = two_dots([[USUAL, USUAL], [SWAPPED, USUAL]])
    first = columns_by_row(graph, 0)
    np.testing.assert_allclose(np.exp(first["output_minor_size"]), [64, 2], rtol=1e-5)
    np.testing.assert_allclose(np.exp(first["output_padding"]), [4, 64], rtol=1e-5)  # to 4 rows
    np.testing.assert_allclose(np.exp(first["output_needless_padding"]), [1, 16], rtol=1e-5)
    assert first["output_minor_is_row"].tolist() == [0, 1]
    second = columns_by_row(graph, 1, featurize=format_1_example)
    assert second["operand_mismatch_0"].tolist() == [0, 1]  # seen through the tanh
