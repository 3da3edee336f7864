# @package _global_
# Hydra's Optuna sweeper, for ranges such as 'model.width=range(32,128)'. Needs the extra `sweeper`.
defaults:
  - override /hydra/sweeper: optuna
hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1  # trials at a time; raise it with a launcher
    max_failure_rate: 1.0  # a failed trial does not stop the others
