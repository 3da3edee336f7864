import json
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.data import dataset
from tests.conftest import fail, quick, succeed
from tests.networks import configured

CONF = Path(__file__).parents[2] / "conf"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stepz=3", "train.stepz: unknown key"),
        ("+train.stepz=3", "train.stepz: unknown key"),
        ("+model.depth=3", "model.depth: unknown key"),
        ("+featurize.groups.magic=true", "unknown feature group magic"),
        ("train.steps=0", "train.steps=0"),
        ("train.steps=many", "train.steps='many'"),
        ("prune.hops=-1", "prune.hops=-1"),
        ("model.dropout=1.5", "model.dropout=1.5"),
        ("model=nonesuch", "Could not find 'model/nonesuch'"),
        ("until=lunch", "until='lunch'"),
        ("collections=[layout:tpu]", "layout:tpu"),
        ("device=abacus", "unknown device"),
        ("device=cuda:99", "no such GPU"),
        ("seed=1,2", "--multirun"),
        ("seed=[", "seed=["),
        ("seed=${nowhere}", "nowhere"),
        ("data.root=", "data.root= is empty"),
    ],
)
def test_bad_settings_are_refused_before_any_work(data, tmp_path, override, message):
    assert message in fail("run", *quick(data, tmp_path / "out", tmp_path / "cache"), override)
    assert not list(tmp_path.iterdir())


def test_wrong_data_folders(tmp_path):
    def said(root):
        return fail("run", *quick(root, tmp_path / "out", tmp_path / "cache"))

    assert "does not exist" in said(tmp_path / "nowhere")
    assert "holds no TpuGraphs files" in said(tmp_path)
    (tmp_path / "npz_all.tar").touch()
    assert "not yet unpacked" in said(tmp_path)


def test_the_data_is_found_by_home_by_mount_or_as_the_npz_folder(data, monkeypatch, tmp_path):
    expected = dataset.open_dataset(data).files
    monkeypatch.setenv("HOME", str(data))
    assert dataset.open_dataset(Path("~/npz")).files == expected
    monkeypatch.setattr(dataset, "DEFAULT_ROOTS", (tmp_path / "raw", data))
    assert dataset.open_dataset(None).files == expected


def test_a_run_writes_nothing_into_the_data(data, run):
    assert {path.suffix for path in data.rglob("*") if path.is_file()} == {".npz"}


@pytest.mark.parametrize("path", sorted(CONF.glob("ablation/*.yaml")), ids=lambda path: path.stem)
def test_each_ablation_differs_from_the_reference(path):
    config, reference = configured(f"ablation={path.stem}"), configured("ablation=reference")
    assert (config == reference) == (path.stem == "reference")
    assert config.rerank.enabled == (path.stem == "reranker")


def test_users_can_keep_experiments_in_their_own_folder(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\nmodel: {width: 77}\n")
    assert (
        "width: 77"
        in succeed("run", "seed=1", "--config-dir", tmp_path, "experiment=mine", "--cfg", "job").out
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [("model: {width: 7}", "@package _global_"), ("a:\n\tb: 1", "not valid YAML")],
)
def test_a_faulty_experiment_file(tmp_path, text, message):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(text)
    assert message in fail("run", "--config-dir", tmp_path, "experiment=mine")


def test_scoring_unlabelled_files_is_refused(run, data):
    assert "unlabelled" in fail(
        "score", run.out / "submission.csv", "--data", data, "--split", "test"
    )


def test_score_is_strict_unless_collections_are_named(run, data, tmp_path):
    lines = (run.out / "valid.csv").read_text().splitlines()
    (tmp_path / "a.csv").write_text("\n".join(line for line in lines if "layout" not in line))
    command = ["score", tmp_path / "a.csv", "--data", data]
    assert "layout:xla:default:held.out: its row is missing" in fail(*command)
    scored = json.loads(succeed(*command, "--collections", "tile:xla", "--json").out)
    assert (
        scored["score"]
        == json.loads((run.out / "metrics.json").read_text())["collections"]["tile:xla"]
    )


def test_blend_cleans_a_file_that_check_warns_of(run, data, tmp_path):
    clean = (run.out / "submission.csv").read_text()
    (tmp_path / "a.csv").write_text(clean.replace(",", "\t"))
    assert "Kaggle may not read it" in succeed("check", tmp_path / "a.csv", "--data", data).err
    succeed("blend", tmp_path / "a.csv", "-o", tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == clean


def test_rank_lists_all_bad_inputs_and_writes_nothing(run, tmp_path):
    (tmp_path / "a.npz").touch()
    said = fail("rank", run.out, tmp_path / "a.npz", tmp_path / "b.npz", "-o", tmp_path / "a.csv")
    assert "a.npz: the file is empty" in said and "b.npz: cannot be read" in said
    assert not (tmp_path / "a.csv").exists()


def test_commands_without_weights_do_not_import_torch():
    modules = ", ".join(
        f"pipeline.cli.{m}" for m in ("submissions", "folders", "graphs", "hydra_commands")
    )
    script = f"import sys, {modules}; print({{'torch', 'pandas', 'matplotlib'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
