"""A graph that is small enough to work its columns out by hand."""

import numpy as np

from pipeline.demo import programs
from pipeline.features.example import Choices
from pipeline.features.featurizer import layout_columns
from pipeline.formats.hlo import Module
from pipeline.formats.npz import graph_from_arrays
from tests.networks import configured, example_of

CONFIG = configured()


USUAL = [[1, 0]] * 3


SWAPPED = [[0, 1], [1, 0], [1, 0]]


def two_dots(layouts):
    """[2, 256] x [256, 64], tanh, then x [64, 10]. `layouts` is (configs, 2 sites, 3 slots, 2)."""
    program = programs.Program(np.random.default_rng(0), 1)
    hidden = program.dense(program.add("parameter", (2, 256)), 64, "first")
    program.dense(program.add("tanh", (2, 64), hidden), 10, "second")
    slots = np.pad(layouts, [(0, 0)] * 3 + [(0, 4)], constant_values=-1).reshape(-1, 2, 18)
    runs = {"node_config_feat": slots, "config_runtime": np.ones(len(slots))}
    ids = {"node_config_ids": np.array([site.row for site in program.sites])}
    return graph_from_arrays(Module(program.module).arrays() | runs | ids)


def columns_by_row(graph, site, config=CONFIG, featurize=example_of):
    example = featurize(graph, config)
    _, number = graph.configs.merge_duplicates()
    table = layout_columns(Choices(example, np.full(len(number), site), number))
    return dict(zip(table.names, table.values.T, strict=True))
