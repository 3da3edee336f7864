# @package _global_
# The baseline of the dataset's paper (arXiv 2308.13490). The number of layout epochs is our choice.
defaults:
  - override /model: baseline

train:
  seeds: 1
  per_collection: separate
  validation: {times: 100, graphs: 48, keep_best: true, patience: 40}  # each epoch, on all of valid
  layout: {epochs: 100, min_steps: 100, graphs: 8}
  tile: {epochs: 100}
