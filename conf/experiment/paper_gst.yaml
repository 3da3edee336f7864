# @package _global_
# Graph Segment Training (arXiv 2305.12322). The number of epochs is our choice.
defaults:
  - override /model: gst

model:
  head_finetune: 0.0  # the authors' code for TpuGraphs has none
train:
  grow: false
  seeds: 1
  per_collection: separate
  validation: {times: 100, graphs: 48, keep_best: true}
  layout: {epochs: 1000, graphs: 32}
