# The keys that `run`, `cv`, `tune` and `compress` share.
defaults:
  - executor: local
  - _self_

data:
  root: null  # Kaggle's folder, the official one, or npz/ itself; null: data/raw, or Kaggle's mount
cache: outputs/cache  # runs and concurrent jobs may share one
collections: null  # such as [layout:xla:default,tile:xla]; null: all that are there
plugins: []  # your modules that add models, feature groups or losses; see docs/python.md
seed: 0
device: auto  # auto, cpu, cuda (all GPUs) or cuda:N
workers: null  # processes; null: one per core, at most 8, of which two per GPU train
memory_mb: 384  # per worker, for one batch or block of nodes; half as much again keeps batches
checkpoint_seconds: 60  # how much training a killed run can lose

hydra:
  run:
    dir: ./.  # unless this is set, the command writes into `out`
  sweep:
    dir: ${out}
    subdir: ${hydra.job.num}
  output_subdir: null
  help:
    template: |
      Give KEY=VALUE overrides, and -m for a multirun. `--config-dir DIR` adds your own
      DIR/experiment/*.yaml. `--cfg job` prints the config without running it.

      Groups, as GROUP=OPTION:

      $APP_CONFIG_GROUPS
      Keys and defaults:

      $CONFIG
