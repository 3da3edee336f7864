"""What users stored with a release. If one of these fails, never regenerate `tests/stored/`."""

import copy
import hashlib
import json
import shutil
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
import torch
import yaml

import pipeline
from pipeline.bundle.folder import read_bundle
from pipeline.bundle.migration import manifest
from pipeline.models.gnn.shrinkage import site_strengths
from pipeline.models.gnn.untrained import untrained_scores
from pipeline.models.inference import NetworkScores, mean_scores
from pipeline.models.rules import rule_scores
from tests.conftest import fail, quick, succeed
from tests.released.test_surface import ROOT, overrides

STORED = ROOT / "tests/stored"
TODAYS = yaml.safe_load((ROOT / "conf/constants.yaml").read_text())
CONSTANTS = [each.partition("=")[0] for each in overrides(manifest.CONSTANTS)]


REMOVED = (
    *("featurize.revision", "model.padding_prior", "model.readout"),
    *("rerank.pairs", "rerank.anchors", "rerank.weight", "rerank.rule_weight"),
    *("train.fold_epochs", "train.fold_seeds", "train.folds_vote"),
)


def stored(name):
    return json.loads((STORED / name).read_text())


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
        np.testing.assert_allclose(bundle.score(STORED / "format2" / file), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["baseline", "gst", "tgraph"])
def test_the_published_models_of_revision_2_give_the_scores_they_always_gave(name):
    """Never regenerate them."""
    bundle = pipeline.load(STORED / "format2" / name)
    for file, expected in json.loads((STORED / "format2/published.json").read_text())[name].items():
        np.testing.assert_allclose(bundle.score(STORED / "format1" / file), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("folder", "graphs", "expected"),
    [
        pytest.param(STORED / release / name, STORED / graphs, parts, id=f"{release}/{name}")
        for release, file, graphs in [
            ("format2", "parts.json", "format2"),
            ("format3", "parts.json", ""),
            ("format3", "released.json", ""),
            ("format3", "total.json", ""),
            ("format4", "parts.json", ""),
        ]
        for name, parts in stored(f"{release}/{file}").items()
    ],
)
def test_each_scorer_of_a_stored_bundle_gives_the_scores_it_always_gave(folder, graphs, expected):
    bundle = pipeline.load(folder)
    for file, parts in expected.items():
        table = bundle.score_table(pipeline.read_graph(graphs / file), None, None, whole=True)
        for part, scores in parts.items():
            found = table.by_row(part)[:40]
            np.testing.assert_allclose(
                found, scores, atol=1e-5, rtol=1e-5, err_msg=f"{file} {part}"
            )


@pytest.mark.parametrize(("collection", "expected"), stored("format4/by_collection.json").items())
def test_a_bundle_of_format_4_mixes_each_collections_weights_as_it_always_did(collection, expected):
    """The graph is partly familiar, and every case has other weights."""
    bundle = pipeline.load(STORED / "format4/blend")
    scores = bundle.score(STORED / "format4/partly_familiar.npz", collection)
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_run_folders_of_format_1_still_open():
    frames = pipeline.read_run(STORED / "format1/run")
    assert set(frames["scores"].index) == {"layout:xla:default", "tile:xla"}
    assert pipeline.read_sweep(STORED / "format1")["mean"][0] == pytest.approx(
        frames["scores"]["blend"].mean()
    )


def test_the_constants_of_older_bundles_are_never_edited():
    digest = hashlib.sha256(json.dumps(manifest.CONSTANTS, sort_keys=True).encode()).hexdigest()
    assert digest.startswith("5c0faf8cd4a6686f")


def test_every_constant_of_the_config_has_a_value_for_older_bundles():
    assert {each.partition("=")[0] for each in overrides(TODAYS)} <= set(CONSTANTS)


def probes():
    files = stored("format2/parts.json")["run"]
    graphs = [pipeline.read_graph(STORED / "format2" / file) for file in files]
    choices = graphs[1].configs.choices % 2
    choices[:, ::5] = 0  # uneven, with no option at a floor
    return [*graphs, replace(graphs[1], configs=replace(graphs[1].configs, choices=choices))]


def all_scores(graph):
    """The scorers' scores, the columns that the reranker reads, and what format 3 added."""
    contents, bundle = read_bundle(STORED / "format2/run"), pipeline.load(STORED / "format2/run")
    model, prior = contents.models["network"], contents.prior
    example, _ = model.example(graph)
    found = [bundle.score(graph), *rule_scores(example, prior).values()]
    if graph.kind == "layout":
        scores, reranker = (
            NetworkScores(np.cos(np.arange(len(example.configs))), 0),
            contents.rerankers["layout"]["reranker"],
        )
        found.append(reranker.describe(example, scores, prior).columns.ravel())
        found.append(reranker.rerank(example, scores, [], prior, np.inf))
        found.append(untrained_scores(replace(example, searched=example, history=False), prior))
        networks = [model.load(each, torch.device("cpu")) for each in model.networks["layout"]]
        networks[0].inputs.note_seen(example.sites.signature[:1])
        found.append(site_strengths(example, networks[0].inputs, networks[0].layers.settings))
        found.append(mean_scores(networks, [example], np.inf)[0].scores)
    return np.concatenate(found)


@pytest.fixture(scope="module")
def unchanged():
    return [(graph, all_scores(graph)) for graph in probes()]


# The probed bundle has no trees that read `robust_fit`, so that has a test of its own.
@pytest.mark.parametrize("key", [key for key in CONSTANTS if key != "rerank.robust_fit"])
def test_a_bundle_is_scored_with_its_own_value_of_each_constant(key, unchanged, monkeypatch):
    """If the code had a copy of its own, changing the bundle's would change nothing."""
    *path, name = key.split(".")
    monkeypatch.setattr(manifest, "CONSTANTS", copy.deepcopy(manifest.CONSTANTS))
    section = reduce(dict.get, path, manifest.CONSTANTS)
    old = section[name]

    def matters(value):
        section[name] = value
        return any(not np.array_equal(all_scores(graph), scores) for graph, scores in unchanged)

    if not old or old is True:  # the other way round before format 3
        assert matters(reduce(dict.get, [*path, name], TODAYS))
    else:
        assert matters(max(old // 20, 1) if type(old) is int else old / 20) or matters(old * 3)


@pytest.mark.parametrize("release", ["format2", "format3", "format4"])
def test_a_stored_run_folder_opens_whole(data, cache, tmp_path, release):
    old = STORED / release / "run"
    frames = pipeline.read_run(old)
    assert set(frames) - {"importances"} == {"scores", "valid", "graphs", "curves", "predictions"}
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


def test_a_stored_search_resumes(tmp_path):
    out, old = shutil.copytree(STORED / "format2/search", tmp_path / "out"), STORED / "format2"
    said = succeed(
        "search", old / "run", old / "searched.npz", "--replay", "--budget", 5, "-o", out
    )
    assert "resuming after 4" in said.err


def test_a_tuning_of_format_2_resumes_with_its_settings(data, cache, tmp_path):
    out = shutil.copytree(STORED / "format2/tune", tmp_path / "out")
    study = json.loads((out / "tune.json").read_text())["study"]
    fixed = {
        k: v
        for k, v in study.items()
        if "." in k and k not in [*study["tune.space"], "tune.space", "cv.pool_valid", *REMOVED]
    }
    given = [*quick(data, out, cache), *overrides(fixed), "collections=[layout:xla:default]"]
    assert "resuming after 2 trials" in succeed("tune", *given, "tune.trials=3").err
    assert len(pipeline.read_sweep(out)) == 3
    tuned = ["--config-dir", STORED / "format2/tune", "experiment=tuned", "--cfg", "job"]
    assert "width: 8" in succeed("run", *tuned).out


def test_a_tuning_of_format_3_resumes_with_the_command_that_began_it(data, cache, tmp_path):
    out = shutil.copytree(STORED / "format3/tune", tmp_path / "out")
    given = [*quick(data, out, cache), "collections=[layout:xla:default]", "model.width=8"]
    command = ["tune", *given, "train.steps=2", "tune.trials=3"]
    assert "another model.prior.gain" in fail(*command, "model.prior.gain=1")
    assert "another rerank.rules" in fail(*command, "tune.in_trials.rerank.rules=true")
    assert "resuming after 2 trials" in succeed(*command).err
    tuned = ["--config-dir", STORED / "format3/tune", "experiment=tuned", "--cfg", "job"]
    assert "width: 8" in succeed("run", *tuned).out


def test_a_tuning_of_release_4_resumes_with_the_command_that_began_it(data, cache, tmp_path):
    out = shutil.copytree(STORED / "format4/tune", tmp_path / "out")
    given = [*quick(data, out, cache), "collections=[layout:xla:default]", "model.width=8"]
    command = ["tune", *given, "train.steps=2", "tune.trials=3"]
    assert "another cv.protocol" in fail(*command, "cv.protocol=run")  # which is the default
    assert "resuming after 2 trials" in succeed(*command).err
    assert json.loads((out / "2/cv.json").read_text())["protocol"] == "unseen"
    tuned = ["--config-dir", STORED / "format4/tune", "experiment=tuned", "--cfg", "job"]
    assert "width: 8" in succeed("run", *tuned).out


def test_stored_weights_of_runs_still_apply(tmp_path):
    run = STORED / "format4/run"
    weights = STORED / "format4/both.weights.json"
    succeed("blend", run, run, "--weights", weights, "-o", tmp_path / "both.csv")
    assert len((tmp_path / "both.csv").read_text().splitlines()) == 5


def test_a_reranker_with_the_robust_fit_reads_the_effects_that_it_always_read():
    """The expected column is 508ed58's. The stored trees are too small to depend on it."""
    contents = read_bundle(STORED / "format3/switches")
    graph = pipeline.read_graph(STORED / "format2/searched.npz")
    example, _ = contents.models["network"].example(graph)
    scores = NetworkScores(np.cos(np.arange(len(example.configs))), 0)
    rows = (
        contents.rerankers["layout"]["reranker"].describe(example, scores, contents.prior).columns
    )
    np.testing.assert_allclose(
        rows[:8, 0], [10.047, 0.0, 6.432, 5.54, 0.0, 8.592, 5.301, 0.0], atol=2e-3
    )
