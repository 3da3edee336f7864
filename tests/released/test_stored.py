"""What users stored with a release. If one of these fails, never regenerate `tests/stored/`."""

import copy
import hashlib
import json
import shutil
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
import yaml

import pipeline
from pipeline.features.featurizer import distinct_example
from pipeline.legacy import bundles
from pipeline.models.rules import rule_scores, untrained
from pipeline.models.inference import ensemble_scores
from pipeline.models.serialization import from_bytes
from pipeline.models.gnn.shrinkage import NetworkScores
from pipeline.rerank.features import option_rows
from pipeline.bundle.folder import copy_bundle, read_bundle
from tests.conftest import quick, succeed
from tests.released.test_surface import ROOT, overrides

STORED = ROOT / "tests/stored"
PARTS = json.loads((STORED / "format2/parts.json").read_text())
TODAYS = yaml.safe_load((ROOT / "conf/constants.yaml").read_text())
CONSTANTS = [each.partition("=")[0] for each in overrides(bundles.CONSTANTS)]


@pytest.mark.parametrize("name", sorted(json.loads((STORED / "format1/scores.json").read_text())))
def test_bundles_of_format_1_give_the_scores_they_always_gave(name):
    """If this fails, a change has broken what users stored. Never regenerate these files."""
    bundle = pipeline.load(STORED / "format1" / name)
    for file, expected in json.loads((STORED / "format1/scores.json").read_text())[name].items():
        np.testing.assert_allclose(bundle.score(STORED / "format1" / file), expected, atol=1e-3)


def test_a_bundle_of_format_2_gives_the_scores_it_always_gave():
    """Its blend has every part. Never regenerate it."""
    bundle = pipeline.load(STORED / "format2/blend")
    for file, expected in json.loads((STORED / "format2/scores.json").read_text()).items():
        # Another processor may round two near-equal configs the other way, and swap their scores.
        assert np.isclose(bundle.score(STORED / "format2" / file), expected, atol=1e-5).mean() > 0.9


@pytest.mark.parametrize("name", ["baseline", "gst", "tgraph"])
def test_the_published_models_of_revision_2_give_the_scores_they_always_gave(name):
    """Never regenerate them."""
    bundle = pipeline.load(STORED / "format2" / name)
    for file, expected in json.loads((STORED / "format2/published.json").read_text())[name].items():
        np.testing.assert_allclose(bundle.score(STORED / "format1" / file), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["blend", "tgraph"])
def test_bundles_of_format_3_give_the_scores_they_always_gave(name):
    """Never regenerate them."""
    bundle = pipeline.load(STORED / "format3" / name)
    for file, parts in json.loads((STORED / "format3/parts.json").read_text())[name].items():
        found = bundle.by_scorer(pipeline.read_graph(STORED / file), None, None, parts=True)
        for part, expected in parts.items():
            assert np.isclose(found[part][:40], expected, atol=1e-4).mean() > 0.9, (file, part)


def test_run_folders_of_format_1_still_open():
    frames = pipeline.read_run(STORED / "format1/run")
    assert set(frames["scores"].index) == {"layout:xla:default", "tile:xla"}
    assert pipeline.read_sweep(STORED / "format1")["mean"][0] == pytest.approx(
        frames["scores"]["blend"].mean()
    )


def part_scores(folder, file):
    graph = pipeline.read_graph(STORED / "format2" / file)
    return pipeline.load(folder).by_scorer(graph, None, None, parts=True)


@pytest.mark.parametrize("name", PARTS)
def test_each_part_of_a_bundle_of_format_2_keeps_its_scores_also_when_saved_again(name, tmp_path):
    copy_bundle(STORED / "format2" / name, tmp_path)
    assert read_bundle(tmp_path) == read_bundle(STORED / "format2" / name)
    for file, expected in PARTS[name].items():
        found = part_scores(tmp_path, file)
        np.testing.assert_allclose(found["network"][:40], expected["network"], atol=1e-5, rtol=1e-5)
        for part, scores in expected.items():
            assert np.isclose(found[part][:40], scores, atol=1e-4).mean() > 0.9, (file, part)


def test_the_constants_of_older_bundles_are_never_edited():
    digest = hashlib.sha256(json.dumps(bundles.CONSTANTS, sort_keys=True).encode()).hexdigest()
    assert digest.startswith("5c0faf8cd4a6686f")


def test_every_constant_of_the_config_has_a_value_for_older_bundles():
    assert {each.partition("=")[0] for each in overrides(TODAYS)} == set(CONSTANTS)


def probes():
    graphs = [pipeline.read_graph(STORED / "format2" / file) for file in PARTS["run"]]
    choices = graphs[1].configs.choices % 2
    choices[:, ::5] = 0  # uneven, with no option at a floor
    return [*graphs, replace(graphs[1], configs=replace(graphs[1].configs, choices=choices))]


def all_scores(graph):
    """The parts' scores, the columns that the reranker reads, and what format 3 added."""
    stored, bundle = read_bundle(STORED / "format2/run"), pipeline.load(STORED / "format2/run")
    example, _ = distinct_example(graph, stored.prune, stored.features)
    found = [bundle.score(graph), *rule_scores(example).values()]
    if graph.kind == "layout":
        scores = NetworkScores(np.cos(np.arange(len(example.configs))), np.zeros(1))
        found.append(option_rows(example, scores, stored.rerankers["layout"]).ravel())
        found.append(untrained(replace(example, searched=example, history=False)))
        networks = [from_bytes(each, "cpu").network for each in stored.networks["layout"]]
        networks[0].inputs.shrinkage.add(example.sites.signature[:1])
        found.append(networks[0].inputs.shrinkage.strengths(example))
        found.append(ensemble_scores(networks, [example], np.inf)[0].scores)
    return np.concatenate(found)


@pytest.fixture(scope="module")
def unchanged():
    return [(graph, all_scores(graph)) for graph in probes()]


@pytest.mark.parametrize("key", CONSTANTS)
def test_a_bundle_is_scored_with_its_own_value_of_each_constant(key, unchanged, monkeypatch):
    """If the code had a copy of its own, changing the bundle's would change nothing."""
    *path, name = key.split(".")
    monkeypatch.setattr(bundles, "CONSTANTS", copy.deepcopy(bundles.CONSTANTS))
    section = reduce(dict.get, path, bundles.CONSTANTS)
    old = section[name]

    def matters(value):
        section[name] = value
        return any(not np.array_equal(all_scores(graph), scores) for graph, scores in unchanged)

    if not old or old is True:  # the other way round before format 3
        assert matters(reduce(dict.get, [*path, name], TODAYS))
    else:
        assert matters(max(old // 20, 1) if type(old) is int else old / 20) or matters(old * 3)


def test_a_run_folder_of_79ecc42_opens_whole(data, cache, tmp_path):
    old = STORED / "format2/run"
    frames = pipeline.read_run(old)
    assert set(frames) == {"scores", "valid", "graphs", "curves", "predictions"}
    succeed("blend", old, "--by", "score", "-o", tmp_path / "blend.csv")
    succeed("check", tmp_path / "blend.csv", "--data", data)
    succeed(
        "compress",
        f"bundle={old}",
        f"data.root={data}",
        f"out={tmp_path / 'small'}",
        f"cache={cache}",
        "workers=1",
        "train.steps=2",
        "compress.compare=false",
        "compress.teaching.configs=50",
    )


def test_a_search_of_79ecc42_resumes(tmp_path):
    out, old = shutil.copytree(STORED / "format2/search", tmp_path / "out"), STORED / "format2"
    said = succeed(
        "search", old / "run", old / "searched.npz", "--replay", "--budget", 5, "-o", out
    )
    assert "resuming after 4" in said.err


def test_a_tuning_of_79ecc42_resumes_with_its_settings(data, cache, tmp_path):
    out = shutil.copytree(STORED / "format2/tune", tmp_path / "out")
    study = json.loads((out / "tune.json").read_text())["study"]
    fixed = {
        k: v
        for k, v in study.items()
        if "." in k and k not in [*study["tune.space"], "tune.space", "cv.pool_valid"]
    }
    given = [*quick(data, out, cache), *overrides(fixed), "collections=[layout:xla:default]"]
    assert "resuming after 2 trials" in succeed("tune", *given, "tune.trials=3").err
    assert len(pipeline.read_sweep(out)) == 3
    tuned = ["--config-dir", STORED / "format2/tune", "experiment=tuned", "--cfg", "job"]
    assert "width: 8" in succeed("run", *tuned).out
