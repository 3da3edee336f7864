# @package _global_
# Graph Segment Training (arXiv 2305.12322). The number of epochs is our choice.
defaults:
  - override /model: gst

train:
  seeds: 1
  per_collection: separate
  layout: {epochs: 200}
