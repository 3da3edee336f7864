import pytest

from tests.features.builders import USUAL, columns_by_row, two_dots
from tests.networks import configured


@pytest.mark.parametrize(
    ("group", "column"),
    [
        ("dots", "output_minor_is_row"),
        ("physical", "output_padding"),
        ("frequency", "output_rarity"),
    ],
)
def test_each_group_is_a_switch(group, column):
    graph = two_dots([[USUAL, USUAL]])
    assert column in columns_by_row(graph, 0)
    assert column not in columns_by_row(graph, 0, configured(f"featurize.groups.{group}=false"))
