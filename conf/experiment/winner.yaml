# @package _global_
# TGraph (arXiv 2405.16623), 1st place.
defaults:
  - override /model: tgraph

model:
  attention: default
train:
  seeds: 5
  per_collection: separate
  layout: {epochs: 750}
  nlp_epochs: 1000
  random_configs: 128
