"""What a file holds decides, and never what it is called."""

import json
import shutil

import numpy as np
import pytest

import pipeline
from tests.builders import copy_of, layout_arrays, save
from tests.conftest import quick, succeed

XD = "npz/layout/xla/default"


def scores(run):
    found = pipeline.read_run(run)["predictions"].query("split != 'train'")
    return found.sort_values(["id", "config"])["blend"].to_numpy()


def test_a_valid_graph_in_the_train_split_is_left_out(data, cache, run, tmp_path):
    root = copy_of(data, tmp_path)
    shutil.copy(root / XD / "valid/held.out.npz", root / XD / "train/another_name.npz")
    kernel = root / "npz/tile/xla/valid/model5_10.npz"
    shutil.copy(kernel, root / "npz/tile/xla/train/zoo_1.npz")
    said = succeed("run", *quick(root, tmp_path / "out", cache)).err
    np.testing.assert_allclose(scores(tmp_path / "out"), scores(run.out), atol=1e-4)
    assert "another_name (as layout:xla:default:held.out)" in said and "zoo_1 (as" in said

    with np.load(kernel) as file:
        measured_anew = dict(file) | {"config_runtime": file["config_runtime"] + 7}
    save(root / "npz/tile/xla/train/zoo_1.npz", measured_anew)
    only = "collections=[tile:xla]", "dry_run=true"
    assert "zoo_1" not in succeed("run", *quick(root, tmp_path / "out", cache), *only).err


def test_a_renamed_copy_is_no_new_size(data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    shutil.copy(root / XD / "train/graph1.npz", root / XD / "train/twin.npz")
    sizes = "cv.protocol=sizes", "cv.seeds=1", "collections=[layout:xla:default]", "rerank=none"
    succeed("cv", *quick(root, tmp_path / "out", cache), *sizes, "train.steps=1")
    folds = pipeline.read_run(tmp_path / "out")["predictions"].groupby("id", observed=True)["fold"]
    assert folds.first()["layout:xla:default:twin"] == folds.first()["layout:xla:default:graph1"]


def test_renaming_the_training_files_changes_no_score(data, cache, run, tmp_path):
    root = copy_of(data, tmp_path)
    for path in list(root.glob("npz/**/train/*.npz")):  # into the opposite order
        path.rename(
            path.with_stem(path.stem.translate(str.maketrans("012345678", "876543210")) + "x")
        )
    succeed("run", *quick(root, tmp_path / "out", cache))
    np.testing.assert_allclose(scores(tmp_path / "out"), scores(run.out), atol=1e-4)


def test_the_results_say_which_files_were_paired_and_what_had_no_training(run):
    metrics = json.loads((run.out / "metrics.json").read_text())
    assert metrics["paired"] == {
        "layout:nlp:random:hidden": None,
        "layout:xla:random:graph0": "layout:xla:default:graph0",
    }
    assert "layout:nlp:random had no training graph" in (run.out / "report.html").read_text()


def test_the_untrained_model_is_the_same_beside_every_model(data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    for search in ("default", "random"):  # the random file reads the default one's frequencies
        arrays = layout_arrays(8, configs=300, search=search)
        save(root / f"npz/layout/xla/{search}/valid/twins.npz", arrays)
    brief = "collections=[layout:xla:random]", "train.steps=1", "rerank=none", "until=evaluate"
    found = []
    for model in (["model=shared"], ["model=tgraph", "model.width=8", "model.shuffles=1"]):
        succeed("run", *quick(root, tmp_path / "out", cache), *brief, *model)
        baselines = json.loads((tmp_path / "out/metrics.json").read_text())["baselines"]
        found.append({name: each["score"] for name, each in baselines.items()})
    assert found[1] == pytest.approx(found[0])
