import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy

import pipeline
from pipeline.bundle.folder import read_bundle
from pipeline.models.serialization import model_of
from tests.builders import copy_of, layout_arrays, save, with_nodes_shuffled
from tests.conftest import fail, quick, succeed
from tests.runs import LAYOUT

STORED = Path(__file__).parents[1] / "stored"


def network_scores(out, split):
    table = pipeline.read_run(out)["predictions"]
    return table[table["split"] == split]["network"].to_numpy()


def test_it_starts_from_the_bundles_networks(run, data, cache, tmp_path):
    still = ["train.warm.learning_rate=1e-9", "train.steps=1", "model.width=auto"]
    said = succeed("run", *quick(data, tmp_path, cache), f"init={run.out}", *still)
    tile = [network_scores(out, "valid")[-100:] for out in (tmp_path, run.out)]
    np.testing.assert_allclose(*tile, atol=1e-5)
    assert model_of(read_bundle(tmp_path).models["network"].networks["layout"][0])["width"] == 16
    assert "graphs that are new to init, so no blend is fitted" in said.err
    assert "init had trained" not in said.out
    assert pl.read_parquet(tmp_path / "scores.parquet")["fold"].is_null().all()
    assert not read_bundle(tmp_path).rerankers


def test_only_graphs_that_are_new_to_it_are_held_out(run, data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    folder = root / "npz/layout/xla/default/train"
    save(folder / "graph1.npz", with_nodes_shuffled(layout_arrays(1)))
    for seed in range(20, 23):
        save(folder / f"new{seed}.npz", layout_arrays(seed))
    overrides = [*quick(root, tmp_path / "out", cache), LAYOUT, "train.steps=1", f"init={run.out}"]
    metrics = pipeline.run(overrides)
    held_out = pl.read_parquet(tmp_path / "out/scores.parquet").drop_nulls("fold")
    assert {name[-5:] for name in held_out["id"]} == {"new20", "new21", "new22"}
    assert metrics["never_held_out"] == [f"layout:xla:default:graph{i}" for i in range(4)]


def test_an_older_bundles_record_still_identifies_its_graphs(data, cache, tmp_path):
    overrides = [*quick(data, tmp_path, cache), LAYOUT, "rerank=none", "train.steps=1"]
    metrics = pipeline.run([*overrides, "model.width=auto", f"init={STORED}/format4/run"])
    assert len(metrics["never_held_out"]) == 4 and not metrics["seen_by_init"]


def test_the_schedule_is_shorter(run, data, cache, tmp_path):
    short = ["train.steps=null", "train.layout.epochs=1", "train.layout.min_steps=8", "rerank=none"]
    tuned = ["train.per_collection=finetune", "train.finetune=0.5"]
    succeed("run", *quick(data, tmp_path, cache), LAYOUT, f"init={run.out}", *short, *tuned)
    steps = pipeline.read_run(tmp_path)["curves"].groupby("member")["step"].max()
    assert steps["layout seed 0"] == 4 and steps["layout:xla:default seed 0"] == 2


def test_a_graph_that_it_trained_on_is_found_under_any_name(run, data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    folder, name = root / "npz/layout/xla/default", "layout:xla:default:renamed"
    (folder / "train/graph2.npz").rename(folder / "valid/renamed.npz")
    for command, init in [("run", run.out), ("run", tmp_path / "sweep/0")]:  # and it is passed on
        out = tmp_path / ("sweep/0" if init == run.out else "again")
        overrides = [*quick(root, out, cache), LAYOUT, "rerank=none", "train.steps=1"]
        said = succeed(command, *overrides, f"init={init}")
        assert f"init trained on {name}," in said.err and "init had trained on" in said.out
        assert json.loads((out / "metrics.json").read_text())["seen_by_init"] == [name]
    assert "init trained on it" in succeed("summarize", tmp_path / "sweep").out
    assert len(pipeline.cv([*overrides, f"init={run.out}", "cv.seeds=1"])["seen_by_init"]) == 3


def test_a_bundle_that_does_not_fit_is_refused_with_the_difference(run, data, cache, tmp_path):
    command = ["run", *quick(data, tmp_path, cache), f"init={run.out}"]
    said = fail(*command, "model.width=8", "prune.hops=null", "featurize.groups.dots=false")
    for line in ["model.width=16, where this run has 8", "prune.hops=1, ", "groups.dots=true, "]:
        assert line in said
    assert "model=shared, where this run has tgraph" in fail(*command, "model=tgraph")
    assert "would overwrite init" in fail(*command, f"out={run.out}")


@pytest.mark.parametrize("release", ["format2", "format3"])
def test_it_starts_from_an_older_bundles_weights(data, cache, tmp_path, release):
    old, still = STORED / release / "run", ["train.warm.learning_rate=1e-9", "train.steps=1"]
    overrides = [*quick(data, tmp_path, cache), LAYOUT, "rerank=none", "model.width=auto"]
    succeed("run", *overrides, *still, f"init={old}")
    before, after = (
        safetensors.numpy.load(read_bundle(each).models["network"].networks["layout"][0])
        for each in (old, tmp_path)
    )
    for name in ("blocks.1.linear.weight", "heads.0.2.weight"):
        np.testing.assert_allclose(after[name], before[name], atol=1e-6)


def test_a_bundle_of_format_1_is_refused_and_its_student_is_not(data, cache, tmp_path):
    command = ["run", *quick(data, tmp_path / "run", cache), LAYOUT, "train.steps=1"]
    assert "`tpurank compress` distils it" in fail(*command, f"init={STORED}/format1/run")
    places = [f"data.root={data}", f"out={tmp_path}/small", f"cache={cache}", "workers=1", LAYOUT]
    short = ["train.steps=1", "compress.compare=false", "compress.teaching.configs=20"]
    said = succeed("compress", f"bundle={STORED}/format1/run", *places, *short, "compress=int8")
    assert "so a student replaces them" in said.err
    command += [f"init={tmp_path}/small", "rerank=none"]
    fixes = [line[4:].partition(",")[0] for line in fail(*command).splitlines() if "  - " in line]
    assert "may have trained on layout:xla:default:held.out" in succeed(*command, *fixes).err
    assert pipeline.load(tmp_path / "run").simulated
    assert read_bundle(tmp_path / "run").trained_on is None
