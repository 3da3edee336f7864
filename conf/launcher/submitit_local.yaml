# @package _global_
# The SLURM path without SLURM: all jobs start at once, here. Needs the extra `submitit`.
defaults:
  - override /hydra/launcher: submitit_local

workers: 1  # the launcher runs the jobs side by side
hydra:
  launcher:
    timeout_min: 1440
