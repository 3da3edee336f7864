# @package _global_
# The baseline of the dataset's paper (arXiv 2308.13490).
defaults:
  - override /model: baseline

train:
  grow: false
  seeds: 1
  per_collection: separate
  validation: {times: 50, graphs: 48, keep_best: true, patience: 25}  # each layout epoch, on all of valid
  layout: {epochs: 50, min_steps: 50, graphs: 8}
  tile: {epochs: 100}
