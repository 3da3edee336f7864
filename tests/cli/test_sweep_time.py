import pytest
import yaml

from pipeline.cli import sweep_time
from tests.conftest import fail, quick, succeed
from tests.runs import LAYOUT, read


@pytest.fixture
def sweep(data, cache, tmp_path, a_minute_a_step, monkeypatch):
    """Two jobs, whose training is forecast to take 10 and 30 minutes."""
    monkeypatch.setattr(sweep_time, "monotonic", lambda: 0)
    overrides = [*quick(data, tmp_path, cache), LAYOUT, "rerank=none", "model.width=4"]
    return ["run", "-m", *overrides, "until=train", "train.steps=10,30"]


def test_a_dry_run_prints_one_total(sweep):
    line, disk = succeed(*sweep, "dry_run=true").out.splitlines()
    assert "more disk" in disk
    assert line.startswith("Expect about 40 min") and line.endswith("for all 2 jobs.")


def test_all_jobs_are_shortened_alike_and_the_same_command_resumes_them(sweep, tmp_path):
    def run_for_lengths():
        succeed(*sweep, "--total-time", "10m", "seed=7")
        configs = [yaml.safe_load(path.read_text()) for path in tmp_path.glob("*/config.yaml")]
        return [config["train"]["length"] for config in configs]

    assert run_for_lengths() == [0.2, 0.2]
    schedule = tmp_path / "schedule.json"
    schedule.write_text(schedule.read_text().replace("0.2", "0.1"))  # as another forecast gave
    assert run_for_lengths() == [0.1, 0.1] and read(schedule)["seconds"] == 600


def test_a_time_that_cannot_work_is_refused(sweep, tmp_path):
    assert "with hardly any training" in fail(*sweep, "--total-time", "5")
    assert not list(tmp_path.glob("*/job.json"))
    assert "as in 90m" in fail(*sweep, "--total-time", "soon")
    assert "time_limit=" in fail("run", "--total-time", "1h")
