"""Every command takes files and folders with odd names, or refuses them before any work."""

import json
import os

import pytest

import pipeline
from tests.builders import copy_of
from tests.conftest import fail, quick, succeed

LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize("name", [LATIN_1, "a ", "a\nb", "a\rb"], ids=ascii)
def test_a_name_that_no_csv_can_hold_is_refused_before_training(run, data, tmp_path, name):
    root = copy_of(data, tmp_path)
    odd = (root / "npz/tile/xla/test/kernel12.npz").rename(root / f"npz/tile/xla/test/{name}.npz")
    for command in [
        ["run", *quick(root, tmp_path / "out", tmp_path / "cache"), "collections=[tile:xla]"],
        ["rank", run.out, odd, "-o", tmp_path / "a.csv"],
        ["check", run.out / "submission.csv", "--data", root],
    ]:
        assert "; rename it" in fail(*command)
    assert not (tmp_path / "cache/train").exists()


@pytest.mark.parametrize("name", [LATIN_1, "a\n[b]* "], ids=ascii)
def test_folders_may_have_any_name(data, tmp_path, name):
    root = copy_of(data, folder := tmp_path / name)
    overrides = [*quick(root, folder / "0", folder / "cache"), "collections=[tile:xla]"]
    if name == LATIN_1:
        assert "is not UTF-8; choose another" in fail("run", *overrides)
        overrides.append(f"cache={tmp_path}")
    succeed("run", *overrides, "rerank=none", "train.steps=1")
    succeed("blend", folder / "0", "--by", "score", "-o", folder / "a.csv")
    succeed("summarize", folder)
    assert len(pipeline.read_run(folder / "0")["predictions"])
    assert json.loads((folder / "0/job.json").read_text())["overrides"]["data.root"] == str(root)
