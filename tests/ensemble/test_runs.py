"""Whole runs with several models."""

import json
import re
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import yaml

import pipeline
from pipeline.bundle.folder import read_bundle
from pipeline.cli.hydra_commands import compose
from pipeline.models import registry
from tests.conftest import fail, quick, succeed
from tests.runs import LAYOUT, computed, read, rows

TGRAPH = ["model=tgraph", "model.width=8", "model.shuffles=1", "train.steps=2", "train.seeds=1"]
GOOD = ["model.width=16", "train.steps=80", "prune.hops=2", "train.uniform_draws=0"]
NOISE = ["model=tgraph", "model.width=2", "model.shuffles=1", "ablation=untrained", "train.seeds=1"]
NOISE += ["featurize.operand_slots=false"]


def further(**models):
    return [f"+ensemble.{name}={json.dumps(overrides)}" for name, overrides in models.items()]


def with_a_poor_first_model(data, out, cache):
    return [*quick(data, out, cache), *TGRAPH, "rerank=lightgbm", *further(good=GOOD, noise=NOISE)]


@pytest.fixture(scope="module")
def mixed(data, cache, tmp_path_factory):
    out = tmp_path_factory.mktemp("mixed")
    succeed("run", *with_a_poor_first_model(data, out, cache), "submit.report=true")
    table = pl.read_parquet(out / "scores.parquet")
    return SimpleNamespace(out=out, metrics=read(out / "metrics.json"), table=table)


def test_every_model_is_scored_and_the_best_gets_the_weight(mixed):
    scores = {
        k: v["collections"].get("layout:xla:default") for k, v in mixed.metrics["scorers"].items()
    }
    assert list(scores) == ["network", "good", "noise", "reranker", "blend"]
    assert scores["blend"] > scores["good"] - 0.05 > scores["network"]
    about = mixed.metrics["models"]["good"]["layout"]
    weights = mixed.metrics["rerankers"]["layout"]["weights_if_familiar"]["layout:xla:default"]
    assert weights["good"] > 0.5
    assert about["networks"] == 2 and about["training_cpu_seconds"] > 0
    assert set(pipeline.read_run(mixed.out)["scores"]) >= set(scores)


def test_every_model_scores_every_graph(mixed):
    assert not any(mixed.table[name].has_nulls() for name in ("network", "good", "noise"))


def test_a_model_that_the_blend_does_not_need_is_not_stored(data, cache, tmp_path):
    overrides = [*quick(data, tmp_path, cache), LAYOUT, "rerank=none", *further(noise=NOISE)]
    assert not pipeline.run(overrides)["models"]["noise"]["layout"]["kept"]
    assert list(read_bundle(tmp_path).settings("layout")) == ["network"]


def test_the_reranker_reads_every_model(mixed):
    columns = set(
        pipeline.read_run(mixed.out)["importances"].query("trees == 'layout options'")["column"]
    )
    assert {"good_rank", "noise_rank", "disagreement", "familiarity"} < columns


def test_the_bundle_gives_the_runs_own_scores(mixed, data, tmp_path):
    outputs = ["-o", tmp_path / "a.csv", "--scores", tmp_path / "a.parquet"]
    succeed("rank", mixed.out, *data.glob("npz/**/test"), *outputs)
    assert rows(tmp_path / "a.csv") == rows(mixed.out / "submission.csv")
    ranked = pl.read_parquet(outputs[3]).drop("seed").sort("id", "config")
    ran = mixed.table.filter(split="test").select(ranked.columns).sort("id", "config")
    assert not ranked["blend"].has_nulls()
    for scorer in ("blend", "network", "good"):
        is_stored = ranked[scorer].is_not_null()  # the tile blend needs no further model
        assert is_stored.any()
        np.testing.assert_allclose(*(t[scorer].filter(is_stored) for t in (ranked, ran)), atol=1e-6)
    path = data / "npz/layout/xla/default/valid/held.out.npz"
    valid = mixed.table.filter(id="layout:xla:default:held.out")["blend"]
    np.testing.assert_allclose(pipeline.load(mixed.out).score(path), valid, atol=1e-6)


def test_the_report_shows_each_models_score_cost_and_weight_and_their_likeness(mixed):
    page, about = (mixed.out / "report.html").read_text(), mixed.metrics["models"]["good"]["layout"]
    cells = re.search("<tr><td>good</td><td>layout</td>(.*)</tr>", page)[1]
    score = mixed.metrics["scorers"]["good"]["collections"]["layout:xla:default"]
    for value in [f"{score:.3f}", f"{about['training_cpu_seconds']:.0f}", f"{about['weight']:.2f}"]:
        assert f"<td>{value}</td>" in cells
    assert f"<td>{mixed.metrics['similarity']['layout']['good']['noise']:.2f}</td>" in page


def test_a_model_that_was_trained_alone_is_not_trained_again(run, data, cache, tmp_path):
    places = [each for each in quick(data, tmp_path, cache) if each != "experiment=tiny"]
    own = [*TGRAPH, "model.dropout=0.3"]
    succeed("run", *places, *own, "train.folds=2", "train.out_of_fold=true")
    assert "train" in computed(tmp_path)
    succeed("run", *quick(data, tmp_path, cache), *further(small=own))
    assert "train" not in computed(tmp_path)


def test_a_cost_model_and_compression_use_the_model_that_suits_them(mixed, data, cache, tmp_path):
    graph = data / "npz/layout/xla/default/valid/held.out.npz"
    said = succeed("explain", mixed.out, graph, "--config", 1).err
    assert 'here from "good"' in said and "only ranks" not in said
    succeed("search", mixed.out, graph, "--replay", "--budget", 2, "-o", tmp_path / "search")
    places = [f"bundle={mixed.out}", f"data.root={data}", f"out={tmp_path}", f"cache={cache}"]
    short = ["workers=1", "train.steps=2", "compress.teaching.configs=20", "compress.compare=false"]
    for method, width in [("channels", 8), ("ranking", 32)]:
        said = succeed("compress", *places, *short, LAYOUT, f"compress={method}").err
        assert ('one network of the model "good"' in said) == (method == "channels")
        small = read_bundle(tmp_path)
        assert small.settings("layout")["network"]["width"] == width
        assert small.models["network"].prune.hops == 2


def test_each_model_starts_from_its_namesake_in_init(mixed, data, cache, tmp_path):
    still = ["train.warm.learning_rate=1e-9", "train.steps=1"]
    command = ["run", *with_a_poor_first_model(data, tmp_path, cache), LAYOUT, f"init={mixed.out}"]
    models = [f"ensemble.good={json.dumps([*GOOD, *still])}", *further(added=NOISE)]
    said = succeed(*command, *models).err
    assert 'init has no layout model "added", so that one starts from nothing' in said
    before, after = (
        table.filter(id="layout:xla:default:held.out")["good"]
        for table in (mixed.table, pl.read_parquet(tmp_path / "scores.parquet"))
    )
    assert np.corrcoef(before, after)[0, 1] > 0.999
    said = fail(*command, 'ensemble.good=["model.width=8"]')
    assert "in ensemble.good: model.width=16, where this run has 8" in said


def test_cv_scores_every_model(data, cache, tmp_path):
    overrides = [*quick(data, tmp_path, cache), LAYOUT, "cv.seeds=1", "train.steps=1"]
    result = pipeline.cv([*overrides, "cv.protocol=seen", *further(noise=NOISE)])
    assert result["scorers"]["noise"]["score"] is not None
    assert result["models"]["noise"]["layout"]["networks"] == 2
    assert not pl.read_parquet(tmp_path / "scores.parquet")["noise"].has_nulls()


def test_without_folds_the_first_model_is_alone(data, cache, tmp_path):
    overrides = [*quick(data, tmp_path, cache), LAYOUT, "train.out_of_fold=false"]
    said = succeed("run", *overrides, *further(good=GOOD), "submit.report=true").err
    assert "train: 1 members" in said and "the first layout model is alone" in said


def test_the_four_things_that_folds_serve_are_switched_apart(data, cache, tmp_path):
    def ran(*overrides):
        metrics = pipeline.run([*quick(data, tmp_path, cache), LAYOUT, *overrides])
        weights = metrics["rerankers"].get("layout", {}).get("weights", {})
        valid = pl.read_parquet(tmp_path / "scores.parquet").filter(split="valid")["network"]
        networks = metrics["models"]["network"]["layout"]["networks"]
        return networks, set(weights.get("layout:xla:random", ())), valid.to_list()

    assert ran("rerank=none")[:2] == (1, set())
    networks, scorers, alone = ran("ablation=reference")
    assert (networks, scorers) == (2, {"network"})
    assert ran("ablation=reranker") == (2, {"network", "reranker"}, alone)
    assert ran("rerank.enabled=false")[:2] == (2, {"network", "counting", "padding", "untrained"})
    for switch in ("predict.calibrate=true", "train.out_of_fold=true"):
        assert ran("rerank=none", switch)[:2] == (2, {"network"})


def test_a_further_model_has_only_its_own_overrides_and_the_runs_folds(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/narrow.yaml").write_text("# @package _global_\nmodel: {width: 7}")
    (tmp_path / "experiment/mine.yaml").write_text(
        "# @package _global_\n"
        "train: {steps: 9, folds: 4}\n"
        "ensemble:\n"
        "  own: [model=tgraph, experiment=narrow]\n"
        "  tied: ['train.steps=${train.steps}']\n"
        "  gone: [model=gst]\n"
    )
    given = ["--config-dir", str(tmp_path), "experiment=mine", "model.rounds=1"]
    first, own, tied = compose("run", [*given, "ensemble.gone=null"]).models.values()
    assert (own.model["width"], own.featurize.padding) == (7, "axes")
    assert (own.train.steps, tied.train.steps, own.train.folds) == (None, 9, 4)
    assert (first.model["rounds"], tied.model["rounds"]) == (1, 2)


def test_a_further_models_keys_can_be_typed_swept_saved_and_edited(data, cache, tmp_path):
    def read_steps(folder):
        models = yaml.safe_load((folder / "config.yaml").read_text())["ensemble"]
        return {name: (m["model"]["name"], m["train"]["steps"]) for name, m in models.items()}

    overrides = [*quick(data, tmp_path, cache), LAYOUT, "until=ingest", "experiment=leaderboard"]
    added = ["+ensemble.small.model.name=tgraph", "ensemble.small.train.steps=3"]
    succeed("run", "-m", *overrides, *added, "ensemble.lightgbm.train.steps=5,777")
    assert read_steps(tmp_path / "0") == {"lightgbm": ("lightgbm", 5), "small": ("tgraph", 3)}
    assert read(tmp_path / "1/job.json")["overrides"]["ensemble.lightgbm.train.steps"] == "777"

    saved = tmp_path / "1/config.yaml"
    saved.write_text(saved.read_text().replace("steps: 777", "steps: 8"))
    again = ["--config-path", saved.parent, "--config-name", "config", f"out={tmp_path / 'again'}"]
    succeed("run", *again, "ensemble.small.train.steps=4", "train.folds=5")
    assert read_steps(tmp_path / "again") == {"lightgbm": ("lightgbm", 8), "small": ("tgraph", 4)}


def test_a_further_models_keys_mean_what_its_list_of_overrides_does():
    by_keys = ["+ensemble.a.model.name=tgraph", "+ensemble.a.model.width=64"]
    by_list = ["+ensemble.a=['model=tgraph','model.width=64']"]
    assert compose("run", by_keys) == compose("run", by_list)


def test_a_further_models_experiment_needs_its_package_line(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/bare.yaml").write_text("model: {width: 7}")
    said = fail("run", "--config-dir", tmp_path, "+ensemble.a.experiment=bare")
    assert "ensemble.a: an experiment file's first line" in said


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ('+ensemble.a=["seed=3"]', "ensemble.a: seed is not a model's own setting"),
        ('+ensemble.a=["train.folds=5"]', "train.folds is not a model's own setting"),
        ('+ensemble.a=["model.widht=3"]', "ensemble.a: model.widht: unknown key"),
        ('+ensemble.a=["model.width=0"]', "ensemble.a: Invalid settings"),
        ('+ensemble.a=["train.steps=0"]', "ensemble.a.train.steps=0"),
        ('+ensemble.a=["model=nonesuch"]', "ensemble.a: In 'stages': Could not find"),
        ("+ensemble.a=[tgraph]", "give its keys"),
        ("+ensemble.a.train.folds=5", "train.folds is not a model's own setting"),
        ("+ensemble.a.train.stepz=5", "ensemble.a.train.stepz: unknown key"),
        ("ensemble.a.train.steps=5", "ensemble.a: there is no such model"),
        ('+ensemble.blend=["model=gst"]', "use that name themselves"),
        ('+ensemble.1=["model=gst"]', "a model's name is a letter"),
        ("++ensemble=tgraph", "maps names to models"),
    ],
)
def test_a_faulty_ensemble_is_refused_before_any_work(data, tmp_path, override, message):
    assert message in fail("run", *quick(data, tmp_path / "out", tmp_path / "cache"), override)
    assert not list(tmp_path.iterdir())


def test_a_built_in_model_needs_only_its_line_in_the_registry(data, cache, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.BUILT_IN_MODELS, "twin", registry.BUILT_IN_MODELS["shared"])
    overrides = [*quick(data, tmp_path, cache), LAYOUT, "model.name=twin", "train.steps=2"]
    assert pipeline.run(overrides)["strength_on_new_nodes"] is not None
    graph = data / "npz/layout/xla/default/valid/held.out.npz"
    assert "only ranks" not in succeed("explain", tmp_path, graph, "--config", 1).err
