import numpy as np

from pipeline.ensemble.score_table import ScoreTable


def test_tables_join_where_one_model_tells_more_configs_apart():
    rows = np.arange(4)
    coarse = ScoreTable({"a": np.array([7.0, 8])}, np.array([0, 0, 1, 0]), rows, rows)
    fine = ScoreTable({"b": np.array([1.0, 2, 3])}, np.array([2, 0, 1, 2]), rows, rows)
    both = coarse.join(fine)
    assert [both.by_row(name).tolist() for name in "ab"] == [[7, 7, 8, 7], [3, 1, 2, 3]]
    assert sorted(both.counts) == [1, 1, 2]
