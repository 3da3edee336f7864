"""The training graphs are chosen by what the files hold, and never by their names."""

import numpy as np

import pipeline
from tests.builders import copy_of, save, with_configs, with_nodes_shuffled
from tests.conftest import quick, succeed

XD = "npz/layout/xla/default"


def scores(run):
    found = pipeline.read_run(run)["predictions"].query("split != 'train'")
    return found.sort_values(["id", "config"])["blend"].to_numpy()


def save_reordered(source, target):
    arrays = dict(np.load(source))
    backwards = np.arange(len(arrays["config_runtime"]))[::-1]
    save(target, with_nodes_shuffled(with_configs(arrays, backwards)))


def test_a_valid_graph_in_the_train_split_is_left_out(data, cache, run, tmp_path):
    root = copy_of(data, tmp_path)
    save_reordered(root / XD / "valid/held.out.npz", root / XD / "train/another_name.npz")
    kernel = root / "npz/tile/xla/valid/model5_10.npz"
    save_reordered(kernel, root / "npz/tile/xla/train/zoo_1.npz")
    said = succeed("run", *quick(root, tmp_path / "out", cache)).err
    np.testing.assert_allclose(scores(tmp_path / "out"), scores(run.out), atol=1e-4)
    assert "another_name (as layout:xla:default:held.out)" in said and "zoo_1 (as" in said

    with np.load(kernel) as file:
        measured_anew = dict(file) | {"config_runtime": file["config_runtime"] + 7}
    save(root / "npz/tile/xla/train/zoo_1.npz", measured_anew)
    only = "collections=[tile:xla]", "dry_run=true"
    assert "zoo_1" not in succeed("run", *quick(root, tmp_path / "out", cache), *only).err


def test_renaming_the_training_files_changes_no_score(data, cache, run, tmp_path):
    root = copy_of(data, tmp_path)
    for path in list(root.glob("npz/**/train/*.npz")):  # into the opposite order
        path.rename(
            path.with_stem(path.stem.translate(str.maketrans("012345678", "876543210")) + "x")
        )
    succeed("run", *quick(root, tmp_path / "out", cache))
    np.testing.assert_allclose(scores(tmp_path / "out"), scores(run.out), atol=1e-4)


def test_a_random_file_is_paired_even_if_the_default_collection_is_not_chosen(
    data, cache, tmp_path
):
    overrides = ["collections=[layout:xla:random]", "train.steps=1", "rerank=none"]
    metrics = pipeline.run([*quick(data, tmp_path, cache), *overrides])
    assert metrics["paired"] == {"layout:xla:random:graph0": "layout:xla:default:graph0"}
    assert set(pipeline.read_run(tmp_path)["graphs"]["collection"]) == {"layout:xla:random"}
