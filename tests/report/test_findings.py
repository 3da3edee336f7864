import polars as pl
import pytest

from pipeline.report.column_names import in_words
from pipeline.report.findings import findings
from pipeline.rerank.features import OPTION_COLUMNS

NAME = "layout:xla:default"


def found(curves=([0.5] * 8,), score=0.6, rule=0.3, ceiling=0.65, agreement=0.8, graphs=9):
    metrics = {
        "collections": {NAME: score},
        "baselines": {
            name: {"collections": {NAME: each}}
            for name, each in [("counting", 0), ("padding", rule), ("untrained", 0)]
        },
        "graphs": {
            name: {"collection": NAME, "ceiling": ceiling, "score": score}
            for name in "abcdefghi"[:graphs]
        },
    }
    members = [pl.DataFrame({"valid_score": each}, strict=False) for each in curves]
    sizes = pl.DataFrame({"id": "a", "split": "valid", "agreement": agreement})
    (finding,) = findings(metrics, {"layout": members}, sizes)
    return finding.observation


RISING, PEAKING = [0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.52], [0.3, 0.5, 0.6, 0.55] + [0.5] * 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "Nothing stands out"),
        ({"curves": [RISING] * 3}, "still improving"),
        ({"curves": [PEAKING] * 3}, "peaks near step 3 of 8, and then falls by 0.100"),
        ({"curves": [RISING, [0.5] * 8, PEAKING]}, "Nothing stands out"),  # the members disagree
        ({"curves": [[0.1, 0.5]]}, "Nothing stands out"),
        ({"agreement": 0.3}, "mostly noise for a (0.30)"),
        ({"rule": 0.7}, f"padding rule ranks {NAME} better"),
        ({"ceiling": 0.9}, "0.300 below its additive fit"),
        ({"graphs": 1}, "few graphs"),
    ],
)
def test_each_finding_and_no_other(change, message):
    assert message in found(**change)


def test_a_noisy_graph_is_not_where_the_most_is_to_gain(monkeypatch):
    monkeypatch.setattr("pipeline.report.findings._FEW_GRAPHS", 0)
    assert "mostly noise" in found(agreement=0.3, ceiling=0.9, graphs=1)


def test_columns_in_words():
    assert all("_" not in in_words(name) and in_words(name) != name for name in OPTION_COLUMNS)
    assert in_words("bounds_9.relative") == "output bound 2, against the other configs"
    assert in_words("kernel_count_0") == "second operand: number of tiles on axis 1 from the minor"
    assert in_words("operand_padding_1.products") == "second operand: padding, over products"
