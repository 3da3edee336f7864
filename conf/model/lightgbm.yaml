# @package _global_
# Boosted trees with no network, after the competition's 11th place. See docs/ensembles.md.
defaults:
  - override /rerank: none

model:
  name: lightgbm
  width: 63  # the leaves of a tree on a config's parts; a tree on whole configs has half as many
  attention: false  # it has none; the key is for ablation=no_attention
  pairs: 10000  # of configs, per training graph
  max_rows: 300000  # in each table, which bounds the time and the memory
  prior_weight: 32.0  # of the untrained model's rank, which is added on a new architecture
  prior: auto  # the untrained model's coefficients; auto: those in shared.yaml

# A step adds a tree, which learns from all graphs. The optimiser's and the loss's keys are not read.
train:
  validation: {times: 0}
  layout: {epochs: 500, min_steps: 1, graphs: null, learning_rate: 0.08}
  tile: {epochs: 1000, min_steps: 1, graphs: null, configs: 256, learning_rate: 0.08}
