import json
import shutil

import numpy as np
import pytest

from pipeline.data.dataset import PUBLISHED_COUNTS, SPLITS
from pipeline.graph.collections import COLLECTIONS
from pipeline.report import quoted
from pipeline.report.quoted import SIXTH
from pipeline.report.reproduction import make_verdicts
from tests.builders import copy_of, layout_arrays, save
from tests.conftest import quick, succeed

XD, XR, TILE = "layout:xla:default", "layout:xla:random", "tile:xla"

pytestmark = pytest.mark.usefixtures("a_minute_a_step")


def rows(shift, scatter=0.01, schedule=1, names=COLLECTIONS, graphs=8):
    """Of made-up scores about the quoted ones."""

    def scored(name):
        scores = [
            (seed, f"{name}:{i}", SIXTH.scores[name] + shift + scatter * (-1) ** i + 1e-6 * seed)
            for seed in range(2)
            for i in range(graphs)
        ]
        return {"scores": scores, "untrained": 0.3, "schedule": schedule, "reasons": []}

    return make_verdicts({name: scored(name) for name in names}, SIXTH)


@pytest.mark.parametrize(
    ("shift", "scatter", "schedule", "verdict", "tolerance"),
    [
        (-0.015, 0.01, 1, "reproduced", 0.02),
        (-0.015, 0.01, 0.1, "reproduced", 0.02),
        (0.03, 0.01, 1, "above", 0.02),
        (-0.03, 0.01, 1, "below", 0.02),
        (-0.03, 0.01, 0.1, "not reached", 0.02),
        (-0.05, 0.1, 1, "reproduced", 0.0894),
        (-0.14, 0.3, 1, "below", 0.13),
    ],
)
def test_the_verdicts(shift, scatter, schedule, verdict, tolerance):
    row = rows(shift, scatter, schedule)[XD]
    assert (row["verdict"], row["quoted"], row["untrained"]) == (verdict, 0.455, pytest.approx(0.3))
    assert (row["difference"], row["tolerance"]) == pytest.approx((shift, tolerance), abs=1e-4)


def test_the_mean_needs_every_collection():
    assert rows(0)["mean"]["verdict"] == "reproduced"
    assert rows(0.01)["mean"]["score"] == pytest.approx(0.01 + (4 * 0.648 + 0.975) / 5, abs=1e-5)
    some = rows(0, names=[XD])
    assert some[XD]["verdict"] == "reproduced"
    assert some["mean"]["reasons"] == ["a collection is missing"]


def test_an_interval_needs_two_graphs_and_keeps_to_the_metrics_range():
    assert rows(0, graphs=1)[XD]["interval"] is None
    tile = rows(0, 0.02, graphs=2)[TILE]
    assert tile["interval"] == [pytest.approx(0.975 - tile["margin"], abs=1e-5), 1]


def reproduced(root, out, cache, *overrides):
    said = succeed("run", *quick(root, out, cache), "evaluate.reproduce=2", *overrides).out
    return json.loads((out / "reproduction.json").read_text()), said


def complete_collections(root, names, monkeypatch):
    """Made-up graphs, in numbers that pass for the published ones."""
    counts = (4, 3, 1)
    for name in names:
        monkeypatch.setitem(PUBLISHED_COUNTS, name, counts)
        for number, (split, count) in enumerate(zip(SPLITS, counts, strict=True)):
            for i in range(count):
                path = root.joinpath(*COLLECTIONS[name].folders, split, f"{split}{i}.npz")
                save(path, layout_arrays(4 * number + i, sites=6, configs=12))
    return root


def one_epoch_in_full(monkeypatch):
    """The overrides of a recipe of one epoch, which then counts as its full schedule."""
    monkeypatch.setattr("pipeline.workflows.reproduce.packaged_conf", lambda _: {})
    small = ["rerank=none", "train.validation.times=0", "train.uniform_draws=0", "until=evaluate"]
    small += ["train.layout.graphs=1", "train.layout.min_steps=1", "train.layout.epochs=1"]
    return [*small, "train.tile.epochs=1", "train.steps=null", "evaluate.reproduce=1"]


def test_collections_are_reproduced_one_at_a_time_and_gathered(cache, tmp_path, monkeypatch):
    def quote(score):
        figures = SIXTH._replace(scores={XD: score, XR: score})
        monkeypatch.setattr(quoted, "SIXTH", figures)

    complete = complete_collections(tmp_path / "data", [XD, XR], monkeypatch)
    small = one_epoch_in_full(monkeypatch)
    quote(2)
    result, said = reproduced(complete, tmp_path, cache, *small, f"collections=[{XD}]")
    assert result["rows"][XD]["verdict"] == "below" and "TGraph's figures may be" in said
    assert said.index("The full schedule would take") < said.index("Only `make submit`")

    quote(result["rows"][XD]["score"])
    short = f"collections=[{XR}]", "train.length=0.5"
    result, said = reproduced(complete, tmp_path, cache, *small, *short)
    assert result["rows"][XD]["verdict"] == "reproduced" and not result["rows"]["mean"]["reasons"]
    assert result["rows"][XR]["schedule"] == pytest.approx(2 / 4)

    quote(2)
    result, said = reproduced(complete, tmp_path, cache, *small, *short, "model.width=8")
    assert list(result["rows"]) == [XR, "mean"]  # another recipe
    assert "not reached, with 50 % of the schedule" in said


def test_a_complete_collection_keeps_and_names_its_twins(data, cache, tmp_path, monkeypatch):
    root = copy_of(data, tmp_path)
    folder = root / "npz/layout/xla/default"
    shutil.copy(folder / "valid/held.out.npz", folder / "train/twin.npz")
    overrides = [f"collections=[{XD}]", "rerank=none", "train.steps=1", "evaluate.reproduce=1"]
    result, _ = reproduced(root, tmp_path / "partial", cache, *overrides)
    assert not result["rows"][XD]["twins"]

    monkeypatch.setitem(PUBLISHED_COUNTS, XD, (5, 1, 1))
    result, said = reproduced(root, tmp_path / "complete", cache, *overrides)
    assert result["rows"][XD]["twins"] == {f"{XD}:held.out": [f"{XD}:twin"]}
    assert not result["rows"][XD]["reasons"] and f"holds it as {XD}:twin" in said
    assert "some of which the train split holds too" in said


@pytest.mark.parametrize(
    ("model", "reason"),
    [("gst", "split of its authors' own"), ("baseline", "evaluate.eval_indices=DIR")],
)
def test_a_dry_run_says_which_rows_can_get_a_verdict(model, reason, data, cache, tmp_path):
    few = f"collections=[{XD}]", "train.layout.configs=2", "model.width=8", "dry_run=true"
    arguments = quick(data, tmp_path, cache)
    said = succeed("run", *arguments, "evaluate.reproduce=2", f"model={model}", *few).out
    assert reason in said and "not the full published" in said and "full schedule would" in said
    names = [each["name"] for each in json.loads((tmp_path / "plan.json").read_text())["networks"]]
    assert names == ["layout seed 0", "layout seed 1 (for the verdict)"]


def test_each_figure_is_scored_by_its_own_protocol(data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    for path in root.glob("npz/tile/xla/valid/*"):  # so that the two orders of the configs differ
        with np.load(path) as file:
            arrays = dict(file)
        save(path, arrays | {"config_runtime_normalizers": arrays["config_runtime"] ** 2.0})
    (tmp_path / "xla_default.json").write_text(json.dumps({"held.out": list(range(9))}))
    common = "evaluate.reproduce=1", f"evaluate.eval_indices={tmp_path}", "rerank=none"
    paper, _ = reproduced(root, tmp_path / "paper", cache, *common, "model=baseline")
    metrics = json.loads((tmp_path / "paper/metrics.json").read_text())
    for name in (XD, TILE):
        assert paper["rows"][name]["score"] == pytest.approx(
            metrics["paper_protocol"][name]["score"]
        )
    sixth, _ = reproduced(root, tmp_path / "sixth", cache, *common, f"collections=[{TILE}]")
    shutil.copytree(data / "npz/tile/xla/valid", root / "npz/tile/xla/valid", dirs_exist_ok=True)
    raw = succeed(
        "score", tmp_path / "sixth/valid.csv", "--data", root, "--json", "--collections", TILE
    )
    assert sixth["rows"][TILE]["score"] == pytest.approx(json.loads(raw.out)["score"])


def test_valid_is_scored_by_networks_that_never_trained_on_it(
    data, cache, run, tmp_path, monkeypatch
):
    final = ["evaluate.reproduce=1", "train.include_valid=true", "submit.report=true"]
    result, said = reproduced(data, tmp_path, cache, *final)
    metrics = json.loads((run.out / "metrics.json").read_text())
    assert result["rows"][XD]["score"] == pytest.approx(metrics["collections"][XD], abs=0.01)
    assert json.loads((tmp_path / "metrics.json").read_text())["trained_on_valid"]
    assert (tmp_path / "submission.csv").read_bytes() != (run.out / "submission.csv").read_bytes()
    for text in (said, (tmp_path / "report.html").read_text()):
        assert "layout:nlp:random was submitted without any training or validation graph" in text
        assert "not the full published" in text and "% of the schedule" in text

    monkeypatch.setattr("pipeline.cli.submissions._check_submission", lambda *_: [])
    monkeypatch.setattr("pipeline.data.kaggle.upload", lambda *_: "1")
    monkeypatch.setattr("pipeline.data.kaggle.wait_for_scores", lambda _: ("0.61", "0.62"))
    assert (
        "scored 0.61 public and 0.62 private" in succeed("submit", tmp_path / "submission.csv").out
    )
    assert "scored 0.61 public" in reproduced(data, tmp_path, cache, *final)[1]
    assert "scored 0.61" not in reproduced(data, tmp_path, cache, "evaluate.reproduce=1")[1]
