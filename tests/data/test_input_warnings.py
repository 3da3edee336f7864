import json

import numpy as np
import pytest

import pipeline
from pipeline.data.input_warnings import find_graph_warnings, find_runtime_warnings
from pipeline.formats.npz import graph_from_arrays, read_npz
from tests.builders import copy_of, layout_arrays, save
from tests.conftest import quick, succeed

CLEAN = layout_arrays()


def with_layout(slot, axes):
    layouts = CLEAN["node_config_feat"].copy()
    layouts[7, 2, 6 * slot : 6 * slot + 6] = [*axes, *[-1] * (6 - len(axes))]
    return CLEAN | {"node_config_feat": layouts}


@pytest.mark.parametrize(("slot", "axes"), [(0, [1, 1]), (0, [5, 0]), (1, [0, 5]), (2, [0, 0])])
def test_an_impossible_layout_is_found(slot, axes):
    node = CLEAN["node_config_ids"][2]
    warnings = find_graph_warnings(graph_from_arrays(with_layout(slot, axes)))
    assert warnings == {"layout": f"config 7, node {node}"}


@pytest.mark.parametrize(
    "scaled", [lambda x: (x - x.mean(0)) / (x.std(0) + 1e-9), lambda x: np.log1p(abs(x))]
)
def test_scaled_features_are_found(scaled):
    arrays = CLEAN | {"node_feat": scaled(CLEAN["node_feat"])}
    assert list(find_graph_warnings(graph_from_arrays(arrays))) == ["features"]


def test_no_real_file_gives_a_warning(sample):
    paths = list(sample.glob("npz/**/*.npz"))
    assert paths
    for path in paths:
        graph = read_npz(path)
        assert not find_graph_warnings(graph) | find_runtime_warnings(graph.runtime), path


def test_odd_test_files_are_named_and_ranked(run, data, cache, tmp_path, caplog, monkeypatch):
    assert "would refuse" not in run.said and "far below" not in run.said
    folder = copy_of(data, tmp_path) / "npz/layout/xla/default/test"
    odd = [save(folder / f"{name}.npz", with_layout(0, [5] * 6)) for name in "ab"]
    save(folder / "c.npz", CLEAN | {"node_feat": CLEAN["node_feat"] / 7})
    for command in [
        ["run", *quick(tmp_path / "data", tmp_path, cache)],
        ["rank", run.out, folder, "-o", tmp_path / "a.csv"],
    ]:
        stderr = succeed(*command).err
        assert stderr.count("XLA would refuse") == stderr.count("Were they scaled?") == 1
    monkeypatch.setattr("pipeline.support.progress.log.handlers", [caplog.handler])
    bundle = pipeline.load(run.out)
    assert all(np.isfinite(bundle.score(path)).all() for path in odd)
    assert caplog.text.count("XLA would refuse") == 1 and f"{odd[0]} (config 7" in caplog.text


def test_an_absurd_runtime_is_named_counts_in_the_metric_and_chooses_nothing(data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    for path in (root / "npz/tile/xla" / n for n in ("train/model0_0.npz", "valid/model4_9.npz")):
        arrays = dict(np.load(path))
        arrays["config_runtime"][arrays["config_runtime"].argmax()] = 1
        save(path, arrays)
    overrides = [*quick(root, tmp_path, cache), "collections=[tile:xla]"]
    stderr = succeed("run", *overrides).err
    assert "model0_0.npz (config" in stderr and "model4_9.npz (config" in stderr
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["score"] < -100
    assert pipeline.read_run(tmp_path)["curves"]["valid_score"].min() > 0
    chosen_by = metrics["rerankers"]["tile"]["out_of_fold"]["tile:xla"]
    assert chosen_by["blend"] > 1 - 0.5 / 9  # with that kernel, its share alone would cost more
    command = ["score", tmp_path / "valid.csv", "--data", root, "--collections", "tile:xla"]
    assert "model4_9.npz (config" in succeed(*command).err
