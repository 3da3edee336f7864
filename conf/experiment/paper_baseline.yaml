# @package _global_
# The baseline of the dataset's paper (arXiv 2308.13490). The number of epochs is our choice.
defaults:
  - override /model: baseline

train:
  seeds: 1
  per_collection: separate
  layout: {epochs: 100}
