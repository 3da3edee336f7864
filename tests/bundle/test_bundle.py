import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import pipeline
from pipeline import InputError
from pipeline.bundle.folder import read_bundle, write_bundle
from pipeline.bundle.manifest import FORMAT
from pipeline.demo import programs
from tests.builders import layout_arrays, save, tile_arrays, with_configs, with_nodes_shuffled

LAYOUT, TILE = layout_arrays(20), tile_arrays(20, configs=60)


@pytest.fixture
def score(run, tmp_path):
    bundle = pipeline.load(run.out / "bundle")
    return lambda arrays: bundle.score(save(tmp_path / "graph.npz", arrays))


def assert_order_does_not_matter(score, arrays):
    expected = score(arrays)
    assert expected.std() > 0
    rows = np.random.default_rng(0).permutation(len(expected))
    np.testing.assert_array_equal(score(with_configs(arrays, rows)), expected[rows])
    np.testing.assert_allclose(score(with_nodes_shuffled(arrays)), expected, atol=1e-3)


@pytest.mark.parametrize(
    "arrays", [LAYOUT, layout_arrays(21, tied=False), layout_arrays(22, family=programs.cnn), TILE]
)
def test_the_order_of_configs_and_nodes_does_not_matter(score, arrays):
    assert_order_does_not_matter(score, arrays)


@pytest.mark.parametrize(
    "pattern", ["layout/nlp/random/test/*", "layout/xla/*/*/unet3d*", "tile/xla/*/*.191*"]
)
def test_nor_does_it_in_real_files(score, sample, pattern):
    assert_order_does_not_matter(score, dict(np.load(next(sample.glob(f"npz/{pattern}")))))


NO_SITES = {"node_config_ids": np.zeros(0, int), "node_config_feat": np.zeros((40, 0, 18))}


@pytest.mark.parametrize("arrays", [LAYOUT, TILE], ids=["layout", "tile"])
def test_odd_graphs_are_ranked(score, arrays):
    count, nodes = len(arrays["config_runtime"]), len(arrays["node_opcode"])
    assert score(with_configs(arrays, [])).shape == (0,)
    assert np.isfinite(score(with_configs(arrays, [3]))).tolist() == [True]
    assert len(set(score(with_configs(arrays, [3] * 7)))) == 1
    for change in [
        {"edge_index": np.zeros((0, 2), int)},
        {"node_opcode": np.full(nodes, 119)},
        {"node_opcode": np.full(nodes, 200)},
        {"node_feat": arrays["node_feat"] * 0},
        {"node_feat": arrays["node_feat"] * -1e20},
        {"node_feat": arrays["node_feat"] * 0 + 1e30},
    ]:
        assert np.isfinite(score(arrays | change)).sum() == count


def test_without_configurable_nodes_all_configs_tie(score):
    assert len(set(score(LAYOUT | NO_SITES))) == 1


def test_a_graph_scores_as_its_path_does(run, data):
    path, bundle = data / "npz/layout/xla/default/test/hidden.npz", pipeline.load(run.out)
    of_graph = bundle.score(pipeline.read_graph(path), "layout:xla:default")  # as the path says
    np.testing.assert_array_equal(of_graph, bundle.score(str(path)))
    with pytest.raises(InputError, match="not a layout collection"):
        bundle.score(path, "tile:xla")


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.out / "bundle", tmp_path / "bundle")


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors", "*.txt"])
@pytest.mark.parametrize("damage", ["cut", "changed", "deleted"])
def test_a_damaged_bundle_says_so(copy, pattern, damage):
    path = next(copy.glob(pattern))
    content = path.read_bytes()
    path.write_bytes(content[:50] if damage == "cut" else content.replace(b"8", b"9"))
    if damage == "deleted":
        path.unlink()
    with pytest.raises(InputError, match=r"is damaged|is not a bundle"):
        pipeline.load(copy)


def test_a_newer_bundle_asks_for_an_upgrade(copy):
    (copy / "bundle.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match="upgrade tpurank"):
        pipeline.load(copy)


def test_a_failed_write_leaves_the_old_bundle(copy, monkeypatch):
    old = read_bundle(copy)
    other = replace(old, rerankers={}, blends={})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr("pipeline.bundle.folder.write_json", lambda *_: 1 / 0)
        write_bundle(copy, other)
    assert read_bundle(copy) == old
    (copy / "notes.txt").write_text("mine")
    write_bundle(copy, other)
    write_bundle(clean := copy.parent / "clean", other)
    assert {p.name for p in copy.iterdir()} == {p.name for p in clean.iterdir()} | {"notes.txt"}
