# @package _global_
# Graph Segment Training, on the whole graph. Tile kernels get the baseline's network.
# experiment=paper_gst adds the published schedule.
defaults:
  - override /prune: none
  - override /featurize: published
  - override /rerank: none

model:
  name: gst
  width: 256
  rounds: 3
  attention: false  # it has none; the key is for ablation=no_attention
  dropout: 0.1
  deduplicate: true  # compute identical nodes once; exact, but that they share a dropout mask
  segment_size: 1000
  partitioner: contiguous  # or metis, which needs the extra of that name
  sampled: 1  # segments that get gradients in a step
  others: table  # the rest: looked up (table), run without gradients (forward), or with (gradient)
  keep_stale: 0.5  # the chance that a looked-up score is kept; 1 turns stale embedding dropout off
  head_finetune: 0.1  # the last fraction of the steps trains the head alone; 0 turns it off

train:
  seeds: 2
  balance: false
  uniform_draws: 0
  validation: {configs: 64}
  # l2 is their weight decay of 5e-4, which meets a loss summed over 496 pairs; we take the mean.
  layout:
    {epochs: 48, min_steps: 300, graphs: 1, configs: 32, reuse: 0, loss: hinge, margin: 0.1, optimizer: adamw, learning_rate: 1.0e-4,
     weight_decay: 0.0, warmup: 0.0, cosine: false, clip: 1.0e+9, l2: 5.0e-7}
  tile: {epochs: 30, graphs: 16, reuse: 0, loss: logistic, optimizer: adamw, learning_rate: 0.002}
