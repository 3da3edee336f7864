import json
from types import SimpleNamespace

import pytest

from pipeline.ensemble.plan import Split
from pipeline.graph.collections import COLLECTIONS
from pipeline.report.quoted import BEST
from pipeline.report.reproduction import verdicts
from pipeline.workflows.reproduce import compared
from tests.conftest import quick, succeed
from tests.networks import configured

XD = "layout:xla:default"


def rows(shift, scatter=0.01, against=lambda name: [], names=COLLECTIONS):
    """Of made-up scores about the quoted ones."""
    scores = {
        (seed, f"{name}:{i}"): BEST[name].score + shift + scatter * (-1) ** i
        for seed in range(2)
        for name in names
        for i in range(8)
    }
    return verdicts(scores, dict.fromkeys(scores, 0.3), BEST, against)


@pytest.mark.parametrize(
    ("shift", "scatter", "verdict", "tolerance"),
    [
        (-0.015, 0.01, "reproduced", 0.02),
        (0.03, 0.01, "above", 0.02),
        (-0.03, 0.01, "below", 0.02),
        (-0.05, 0.1, "reproduced", 0.0894),
        (-0.14, 0.3, "below", 0.13),
    ],
)
def test_the_verdicts(shift, scatter, verdict, tolerance):
    row = rows(shift, scatter)[XD]
    assert (row["verdict"], row["quoted"], row["untrained"]) == (verdict, 0.479, pytest.approx(0.3))
    assert (row["difference"], row["tolerance"]) == pytest.approx((shift, tolerance), abs=1e-4)


def test_the_mean_needs_every_collection():
    assert rows(0)["mean"]["verdict"] == "reproduced"
    assert rows(0.1)["mean"]["score"] == pytest.approx(0.1 + (4 * 0.67425 + 0.975) / 5)
    some = rows(0, names=[XD])
    assert some[XD]["verdict"] == "reproduced"
    assert some["mean"]["reasons"] == ["a collection is missing"]


@pytest.mark.parametrize(
    ("overrides", "data", "caveats", "reasons"),
    [
        ([], {}, {}, []),
        ([], {"simulated": True}, {}, ["the data is simulated"]),
        ([], {"complete": ["tile:xla"]}, {}, ["the data is not the full published collection"]),
        (["train.steps=9"], {}, {}, ["the schedule is shortened (train.steps=9)"]),
        ([], {}, {"seen_by_init": [XD]}, ["init had trained on valid graphs"]),
    ],
)
def test_what_is_not_comparable_says_why(overrides, data, caveats, reasons):
    dataset = SimpleNamespace(**{"simulated": False, "complete": COLLECTIONS} | data)
    graph = {"scorers": {name: {"score": 0.479} for name in ("blend", "untrained")}}
    trial = SimpleNamespace(split=Split([], [], [], seed=0))
    result = SimpleNamespace(trial=trial, measures={f"{XD}:a": graph})
    config = configured("evaluate.reproduce=1", *overrides)
    caveats = {"time_limit": None, "seen_by_init": []} | caveats
    found = compared(config, dataset, [result], caveats)["rows"]
    assert found[XD]["reasons"] == found["mean"]["reasons"][:-1] == reasons
    assert found[XD]["verdict"] == ("not comparable" if reasons else "reproduced")


def test_valid_is_scored_by_networks_that_never_trained_on_it(data, cache, run, tmp_path):
    final = ["evaluate.reproduce=1", "train.include_valid=true", "submit.report=true"]
    said = succeed("run", *quick(data, tmp_path, cache), *final).out
    result, metrics = (
        json.loads(path.read_text())
        for path in (tmp_path / "reproduction.json", run.out / "metrics.json")
    )
    assert result["rows"][XD]["score"] == pytest.approx(metrics["collections"][XD])
    assert json.loads((tmp_path / "metrics.json").read_text())["trained_on_valid"]
    assert (tmp_path / "submission.csv").read_bytes() != (run.out / "submission.csv").read_bytes()
    for text in (said, (tmp_path / "report.html").read_text()):
        assert "layout:nlp:random was submitted without any training or validation graph" in text
        assert "not the full published" in text and "shortened (train.steps=20)" in text
