import re

import pandas as pd

from pipeline.data import dataset
from pipeline.tools.autotune.explanation import explained_rows
from tests.builders import copy_of
from tests.conftest import quick, succeed


def test_the_report_is_whole_and_self_contained(run):
    page = (run.out / "report.html").read_text()
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Validation scores",
        "What to do next",
        "Validation and training curves",
        "Measured runtime against predicted rank",
        "The worst graphs",
        "Where it is wrong: option effects",
        "The operations that lose the most tau",
        "The same by kind of operation",
        "What the rerankers read",
        "What makes the slowest config slow",
        "What pruning and deduplication saved",
    ]
    assert re.findall('(?:src|href)="(.{5})', page) == ["data:"] * 5
    assert "(quoted)" not in page
    worst, _, explained = page.split("<section>")[5:8]
    assert not re.search(r"<td>\d+</td><td>1\.000</td>", worst)
    assert "<td>0.00</td></tr>" not in explained and "<code>tpurank cv</code>" in page


def test_names_stay_text_and_full_data_gets_quoted_scores(data, cache, tmp_path, monkeypatch):
    root = copy_of(data, tmp_path)
    valid = root / "npz/layout/xla/default/valid"
    (valid / "held.out.npz").rename(valid / "<script>$\\x$.npz")
    monkeypatch.setitem(dataset.PUBLISHED_COUNTS, "layout:xla:default", (4, 1, 1))
    succeed("run", *quick(root, tmp_path, cache), "rerank=none", "submit.report=true")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;$" in page and "<script>" not in page
    assert "1st place (quoted)" in page


def test_like_operations_share_a_row_of_an_explanation():
    about = {"node": range(40), "operation": "dot", "shape": "[8]", "group": [0] + [1] * 39}
    table = pd.DataFrame(about | {"percent": [0.2] + [0.01] * 39})
    header, rows = explained_rows(table, 8)
    assert header[:2] == ["node", "count"]
    assert [(row[0], row[1], row[-1]) for row in rows] == [("1", "39", "0.39"), ("0", "1", "0.20")]
