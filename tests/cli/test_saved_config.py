import os
import shutil

from tests.conftest import fail, succeed
from tests.runs import computed, read, rows


def test_a_saved_config_repeats_its_run_into_out(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved = ["--config-path", os.path.relpath(run.out), "--config-name", "config"]
    succeed("run", *saved, "out=second", "submit.report=false")
    assert rows(tmp_path / "second/submission.csv") == rows(run.out / "submission.csv")
    job = read(tmp_path / "second/job.json")
    assert job["overrides"]["experiment"] == "tiny" and not computed(tmp_path / "second")
    assert job["code"] == read(run.out / "job.json")["code"] and job["code"]["hash"]

    succeed("run", "-m", *saved, "out=sweep", "seed=3,4", "until=ingest")
    assert [read(tmp_path / f"sweep/{number}/job.json")["seed"] for number in (0, 1)] == [3, 4]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["second", "sweep"]
    assert "--config-name config" in fail("run", *saved[:2])


def test_an_edited_config_does_not_claim_the_overrides_of_its_run(run, tmp_path):
    folder = shutil.copytree(run.out, tmp_path / "a=b")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("until: submit", "until: ingest"))
    succeed("run", "-cp", folder, "-cn", "config.yaml", f"out={tmp_path / 'out'}")
    assert list(read(tmp_path / "out/job.json")["overrides"]) == ["out"]
