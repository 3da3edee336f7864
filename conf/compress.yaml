defaults:
  - common
  - _self_
  - ingest: default
  - train: default
  - compress: default
  - launcher: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

bundle: ???  # the teacher: a bundle, or the folder of the run that wrote it
out: outputs/compress
