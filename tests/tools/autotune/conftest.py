import pytest

import pipeline
from pipeline.demo import programs
from tests.builders import layout_arrays, save, tile_arrays

ARRAYS = {
    "layout": layout_arrays(40, configs=400, family=programs.cnn, search="default"),
    "tile": tile_arrays(40, configs=300),
}


LAYOUT = ARRAYS["layout"]


def configs_of(arrays):
    return arrays["node_config_feat" if "node_config_feat" in arrays else "config_feat"]


@pytest.fixture(scope="package")
def bundle(run):
    return pipeline.load(run.out)


@pytest.fixture(scope="package")
def prepared(bundle):
    return {kind: bundle.cost_model(arrays, history=True) for kind, arrays in ARRAYS.items()}


@pytest.fixture(scope="package")
def prior():
    return pipeline.load("prior")


@pytest.fixture
def graph(tmp_path):
    return save(tmp_path / "a graph.npz", layout_arrays(7, configs=200, family=programs.cnn))
