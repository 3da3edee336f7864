"""The verdict on all 7,868 files. That takes minutes, so it runs only when this file is named."""

import pytest

from pipeline.graph.collections import COLLECTIONS
from pipeline.report import quoted
from pipeline.report.quoted import SIXTH
from tests.report.test_reproduction import TILE, one_epoch_in_full, reproduced, with_real_counts


def test_the_whole_dataset_ends_below_or_reproduced(cache, tmp_path, monkeypatch):
    root = with_real_counts(tmp_path / "data", COLLECTIONS)
    small = one_epoch_in_full(monkeypatch)
    rows = reproduced(root, tmp_path / "out", cache, *small)[0]["rows"]
    assert rows["mean"]["quoted"] == pytest.approx(0.713, abs=1e-3)
    assert {row["verdict"] for name, row in rows.items() if name != TILE} == {"below"}

    near = {name: rows[name]["score"] - 0.004 for name in COLLECTIONS}
    monkeypatch.setattr(quoted, "SIXTH", SIXTH._replace(scores=near))
    rows = reproduced(root, tmp_path / "out", cache, *small)[0]["rows"]
    assert [row["verdict"] for row in rows.values()] == ["reproduced"] * 6
