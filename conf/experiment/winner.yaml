# @package _global_
# TGraph (arXiv 2405.16623), 1st place.
defaults:
  - override /model: tgraph

model:
  attention: default
train:
  grow: false
  seeds: 5
  per_collection: separate
  validation: {times: 20, graphs: 48, configs: 1000000, keep_best: true}  # on all of valid
  layout: {epochs: 750}
  tile: {epochs: 18, graphs: 1, configs: 1000000}  # about 100,000 steps, each on all of a kernel
  nlp_epochs: 1000
  random_configs: 128
