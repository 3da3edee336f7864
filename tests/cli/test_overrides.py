import json

import pytest

from tests.conftest import fail, quick, succeed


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
        ("device=cuda:99", "use device=cpu"),
        ("seed=1,2", "--multirun"),
        ("seed=[", "seed=["),
        ("seed=${nowhere}", "nowhere"),
        ("data.root=", "data.root= is empty"),
    ],
)
def test_bad_settings_are_refused_before_any_work(data, tmp_path, override, message):
    assert message in fail("run", *quick(data, tmp_path / "out", tmp_path / "cache"), override)
    assert not list(tmp_path.iterdir())


def test_overrides_are_recorded_as_given_and_keep_to_their_cell(data, cache, tmp_path):
    overrides = [*quick(data, tmp_path, cache), "collections=[tile:xla]", "rerank=none"]
    succeed("run", "-m", *overrides, "train.steps=1", "ingest.exclude=['a\nb|c'],[d]")
    recorded = json.loads((tmp_path / "0/job.json").read_text())["overrides"]
    assert (recorded["collections"], recorded["data.root"]) == ("[tile:xla]", str(data))
    assert succeed("summarize", tmp_path).out.splitlines()[2].startswith("| [a b\\|c] | 1 |")


@pytest.mark.parametrize("folder", ["mine", "my runs/[1]", "."])
def test_hydras_run_dir_is_honoured(data, tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    command = ["run", f"data.root={data}", "until=ingest", "workers=1", f"hydra.run.dir={folder}"]
    succeed(*command)
    assert (tmp_path / folder / "job.json").exists() and not (tmp_path / "outputs/run").exists()
    assert "disagree" in fail(*command, "out=elsewhere")
