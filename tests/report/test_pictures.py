import numpy as np

from pipeline.formats.npz import graph_from_arrays
from pipeline.report.pictures import choose_examples, merge_by_group
from pipeline.report.plots import plot_groups
from tests.builders import layout_arrays
from tests.features.builders import CONFIG, SWAPPED, USUAL, two_dots
from tests.networks import configured, example_of


def test_the_best_the_median_and_the_worst_graph_are_chosen():
    measures = {"a": (1, 0.2), "b": (0.9, 0.9), "c": (1, 0.7), "d": (1, 0.1), "e": (0.95, 0)}
    graphs = {
        name: {"collection": "tile:xla", "score": score, "tau": tau}
        for name, (score, tau) in measures.items()
    }
    graphs["f"] = {"collection": "layout:xla:random", "score": 0, "tau": 0}
    assert choose_examples(graphs) == {
        "layout:xla:random": {"only": "f"},
        "tile:xla": {"best": "c", "median": "d", "worst": "b"},
    }


def test_an_arrow_follows_the_data_from_one_group_to_the_next():
    graph = two_dots(np.array([[USUAL, USUAL], [SWAPPED, USUAL]]))
    example = example_of(graph, configured("ablation=no_physical"))  # which has no copy edges
    assert list(merge_by_group(example, {}).edges) == [tuple(example.layouts.group)]


def test_a_large_graph_is_cut_to_a_readable_size_and_keeps_what_loses_tau():
    example = example_of(graph_from_arrays(layout_arrays(tied=False, sites=90)), CONFIG)
    smallest = example.layouts.group[example.sites.bytes_moved.sum(axis=1).argmin()]
    groups = merge_by_group(example, {smallest: 0.25})
    assert len(groups) == 40 < len(example.layouts.option_counts)
    assert groups.nodes[smallest]["lost_tau"] == 0.25


def test_a_graph_with_one_group_is_drawn():
    example = example_of(two_dots(np.array([[USUAL, USUAL], [SWAPPED, SWAPPED]])), CONFIG)
    groups = merge_by_group(example, {})
    assert len(groups) == 1 and plot_groups(groups).startswith(b"\x89PNG")
