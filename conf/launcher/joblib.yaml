# @package _global_
# One job per core of this machine. Needs the extra `joblib`.
defaults:
  - override /hydra/launcher: joblib

workers: 1  # the launcher runs the jobs side by side
