"""The verdict on all 7,868 files. That takes minutes, so it runs only when this file is named."""

from functools import partial

import pytest

from pipeline.data.dataset import PUBLISHED_COUNTS, SPLITS
from pipeline.graph.collections import COLLECTIONS
from pipeline.report import quoted
from pipeline.report.quoted import SIXTH
from tests.builders import layout_arrays, save, tile_arrays
from tests.report.test_reproduction import TILE, one_epoch_in_full, reproduced


def with_real_counts(root, names):
    """As many files as those collections have. Each split repeats three made-up graphs."""
    for name in names:
        made = tile_arrays if name == TILE else partial(layout_arrays, sites=6)
        for number, (split, count) in enumerate(zip(SPLITS, PUBLISHED_COUNTS[name], strict=True)):
            folder = root.joinpath(*COLLECTIONS[name].folders, split)
            paths = [folder / f"{split}{i}.npz" for i in range(count)]
            for i, path in enumerate(paths):
                if i < 3:
                    save(path, made(3 * number + i, configs=12))
                else:
                    path.hardlink_to(paths[i % 3])
    return root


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
