import json

import numpy as np
import polars as pl

from pipeline.ensemble.score_table import rows_of
from pipeline.formats.submission import read_submission
from pipeline.graph.metrics import kendall_tau
from tests.conftest import fail, succeed

RUNTIME = np.linspace(1, 2, 200)


def made_up_run(folder, noise, seed, **metrics):
    """`noise` is by collection."""
    rng, tables = np.random.default_rng(seed), []
    for name, size in noise.items():
        for i, split in enumerate(["valid"] * 12 + ["test"]):
            about = {"id": f"{name}:{i}", "split": split, "config": np.arange(200)}
            scores = RUNTIME + size * rng.normal(size=200)
            tables.append(rows_of(about | {"runtime": RUNTIME, "blend": scores}))
    folder.mkdir()
    pl.concat(tables).write_parquet(folder / "scores.parquet")
    (folder / "metrics.json").write_text(json.dumps(metrics))
    return folder


def test_each_collection_gets_the_weights_that_suit_it(tmp_path):
    first = made_up_run(tmp_path / "a", {"layout:xla:default": 0.05, "layout:xla:random": 1}, 0)
    noise = {"layout:xla:default": 1, "layout:xla:random": 0.05, "tile:xla": 0.1}
    second, out = made_up_run(tmp_path / "b", noise, 1), tmp_path / "blend.csv"

    def taus(*flags):
        said = succeed("blend", first, second, "-o", out, *flags).out
        rows = read_submission(out).rows
        return said, [kendall_tau(row.ranking, RUNTIME) for row in rows if "layout" in row.id]

    (said, fitted), (_, equal) = taus("--fit"), taus("--by", "score")
    assert all(ours > theirs + 0.1 for ours, theirs in zip(fitted, equal, strict=True))
    rows = {cells[0]: cells[1:] for cells in map(str.split, said.splitlines()) if cells}
    graphs, good, bad, best, equal, fitted, gain = map(float, rows["layout:xla:default"])
    assert graphs == 12 and good > 2 * bad and equal < fitted
    assert abs(fitted - best - gain) < 2e-4 and rows["tile:xla"][1:3] == ["0.00", "1.00"]


def test_only_runs_that_never_trained_on_valid_can_be_fitted(tmp_path):
    final = made_up_run(tmp_path / "a", {"tile:xla": 1}, 0, trained_on_valid=True)
    assert "trained on valid" in fail("blend", final, "--fit", "-o", tmp_path / "b.csv")
    assert "is not one" in fail("blend", tmp_path, "--fit", "-o", tmp_path / "b.csv")
