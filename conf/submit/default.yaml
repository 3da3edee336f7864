valid_csv: true  # also write valid.csv, for `tpurank score` and `tpurank blend`
report: true  # write report.html
