import numpy as np
import pytest

from pipeline.demo import programs
from pipeline.features.featurizer import tile_columns
from pipeline.formats.hlo import Module
from pipeline.formats.npz import graph_from_arrays
from tests.networks import configured, example_of

CONFIG = configured()


def test_tile_counts_follow_the_physical_shape():
    program = programs.Program(np.random.default_rng(0), 1)
    program.add("parameter", (32, 5, 5, 256))
    arrays = Module(program.module).arrays()
    arrays["node_feat"][0, 134:138] = [3, 0, 2, 1]  # covered whole by the bounds [5, 5, 4, 2]
    bounds = np.zeros((1, 24))
    bounds[0, 8:12] = [2, 5, 1, 2]
    graph = graph_from_arrays(arrays | {"config_feat": bounds, "config_runtime": np.ones(1)})
    table = tile_columns(example_of(graph, CONFIG))
    row = dict(zip(table.names, table.values[0], strict=True))
    assert np.exp(row["output_tiles"]) == pytest.approx(3 * 4)
    assert row["output_remainder_3"] == pytest.approx(0.5)
