import numpy as np
import pytest

from pipeline.formats.npz import read_npz
from pipeline.formats.records import read_record, write_records
from pipeline.graph.graph import Graph
from tests.builders import layout_arrays, save
from tests.formats.test_npz import LAYOUT, TILE, contents


@pytest.mark.parametrize("arrays", [layout_arrays(sites=44), TILE], ids=["layout", "tile"])
def test_graphs_survive_the_cache(tmp_path, arrays):
    graph, other = (
        read_npz(save(tmp_path / "a.npz", arrays)),
        read_npz(save(tmp_path / "b.npz", LAYOUT)),
    )
    write_records(tmp_path / "records", [other, graph, other])
    np.testing.assert_equal(contents(read_record(Graph, tmp_path / "records", 1)), contents(graph))
