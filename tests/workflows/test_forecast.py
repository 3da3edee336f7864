import itertools
import re
from types import SimpleNamespace

from pipeline.workflows import forecast
from tests.conftest import quick, succeed


def test_a_large_run_says_first_how_long_it_will_take(data, run, tmp_path, monkeypatch):
    minutes = itertools.count(step=60)  # on this clock, whatever is timed takes a minute
    monkeypatch.setattr(forecast, "time", SimpleNamespace(monotonic=lambda: next(minutes)))
    monkeypatch.setattr(forecast, "_WORTH_IT_FROM", 10)
    said = succeed("run", *quick(data, tmp_path, tmp_path / "cache")).err
    found = re.search(r"forecast: about (\d+) minutes.* (\d+) to read .* (\d+) to train", said)
    assert found.start() < said.index("train: 6 members")
    assert int(found[3]) == 6 * 20 and 1 <= int(found[2]) == int(found[1]) - int(found[3])
    assert (tmp_path / "submission.csv").read_bytes() == (run.out / "submission.csv").read_bytes()
    assert "forecast" not in run.said
