import pandas as pd


def test_pandas_reads_a_runs_tables(run):
    assert "blend" in pd.read_parquet(run.out / "scores.parquet")
