valid_csv: true  # also write valid.csv, for `tpurank score` and `tpurank blend`
report: true  # write report.html
scores: true  # write scores.parquet: every scorer's score of each config
