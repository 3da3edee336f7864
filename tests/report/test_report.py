import re

import pandas as pd
import polars as pl
import pytest

from pipeline.cli.autotune import _explained_rows
from pipeline.data import dataset
from pipeline.report.convergence import late_gain
from tests.builders import copy_of
from tests.conftest import quick, succeed


def test_the_report_is_whole_and_self_contained(run):
    page = (run.out / "report.html").read_text()
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Scores on the valid split",
        "The models",
        "How alike the layout rankings are",
        "How alike the tile rankings are",
        "The blend&#39;s weights",
        "The repeated tile config",
        "Validation and training curves",
        "The worst graphs",
        "Predicted against measured",
        "Tau against familiarity",
        "The worst layout graph",
        "The operations that lose the most tau",
        "What LightGBM reads",
        "What made this run",
    ]
    assert re.findall('(?:src|href)="(.{5})', page) == ["data:"] * 4
    assert "<td>experiment</td><td>tiny</td>" in page
    assert "(quoted)" not in page
    assert not re.search(
        r"<td>\d+</td><td>-</td><td>1\.000</td>", page.partition("The worst graphs")[2]
    )


RISING, PEAKING = [0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.52], [0.3, 0.5, 0.6, 0.55] + [0.5] * 4


@pytest.mark.parametrize(
    ("curves", "gain"),
    [
        ([RISING] * 3, 0.17),
        ([PEAKING] * 3, -0.05),
        ([RISING, [0.5] * 8], 0.085),  # one fold that has more to learn is enough
        ([[0.1, 0.5]], 0),
    ],
)
def test_training_that_ended_too_early_is_noticed(curves, gain):
    assert late_gain([pl.DataFrame({"valid_score": each}) for each in curves]) == pytest.approx(
        gain
    )


def test_names_stay_text_and_full_data_gets_quoted_scores(data, cache, tmp_path, monkeypatch):
    root = copy_of(data, tmp_path)
    valid = root / "npz/layout/xla/default/valid"
    (valid / "held.out.npz").rename(valid / "<script>$\\x$.npz")
    monkeypatch.setitem(dataset.PUBLISHED_COUNTS, "layout:xla:default", (4, 1, 1))
    overrides = "rerank=none", "submit.report=true", "ingest.exclude=['<script>']"
    succeed("run", *quick(root, tmp_path, cache), "collections=[layout:xla:default]", *overrides)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;$" in page and "<script>" not in page
    assert "1st place (quoted)" in page


def test_like_operations_share_a_row_of_an_explanation():
    about = {"node": range(40), "operation": "dot", "shape": "[8]", "group": [0] + [1] * 39}
    table = pd.DataFrame(about | {"source": None, "percent": [0.2] + [0.01] * 39})
    header, rows = _explained_rows(table, 8)
    assert header[:2] == ["node", "count"]
    assert [(row[0], row[1], row[-1]) for row in rows] == [("1", "39", "0.39"), ("0", "1", "0.20")]
