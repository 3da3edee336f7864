import numpy as np
import pytest

import pipeline
from pipeline.models.rules import rule_scores
from tests.builders import layout_arrays, tile_arrays
from tests.conftest import quick, succeed
from tests.networks import PRIOR, configured, example_of


@pytest.mark.parametrize("arrays", [layout_arrays(3, search="default"), tile_arrays(3)])
def test_prior_is_the_untrained_model_of_the_tables(prior, arrays):
    graph = pipeline.read_graph(arrays)
    example = example_of(graph, configured())
    expected = rule_scores(example, PRIOR)["untrained"][graph.configs.merge_duplicates()[1]]
    assert np.ptp(expected) > 0 and np.corrcoef(prior.score(graph), expected)[0, 1] > 0.999


def test_a_users_own_bundle_named_prior_comes_first(run, prior, tmp_path, monkeypatch):
    (tmp_path / "prior").symlink_to(run.out)
    monkeypatch.chdir(tmp_path)
    direct, named = (pipeline.load(path).score(tile_arrays(3)) for path in (run.out, "prior"))
    assert (direct == named).all() and (direct != prior.score(tile_arrays(3))).any()


def test_prior_stands_for_a_bundle_in_overrides(data, cache, tmp_path):
    only = "collections=[tile:xla]"
    succeed("run", *quick(data, tmp_path / "a", cache), only, "init=prior", "until=featurize")
    places = [f"data.root={data}", f"out={tmp_path / 'b'}", f"cache={cache}", "workers=1"]
    succeed("compress", "bundle=prior", *places, only, "train.steps=2", "compress.compare=false")
    assert len(pipeline.load(tmp_path / "b").score(tile_arrays(3, configs=9))) == 9
