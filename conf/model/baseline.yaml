# @package _global_
# The dataset paper's networks and optimiser. experiment=paper_baseline adds its schedule.
defaults:
  - override /prune: none
  - override /featurize: published
  - override /rerank: none

model:
  name: baseline
  width: auto  # as published: 32 for layout, 64 for tile
  rounds: auto  # 2 and 3
  convolution: auto  # gcn, with residuals; and sage
  attention: false  # it has none; the key is for ablation=no_attention
  join: early  # config features join the nodes (early), or come after the graph layers (late)
  deduplicate: true  # compute identical nodes once, with the same results
  segment_size: 5000  # layout: the nodes that get gradients in a step

train:
  seeds: 2
  balance: false
  uniform_draws: 0
  validation: {configs: 64}
  # The authors sum ListMLE over a list and we take its mean, so clip and l2 are theirs over `configs`.
  layout:
    {epochs: 48, min_steps: 300, graphs: 1, configs: 16, reuse: 0, loss: listmle, optimizer: adamw, learning_rate: 0.001,
     weight_decay: 0.0, warmup: 0.0, cosine: false, clip: 6.25e-4, clip_each: true, l2: 6.25e-6}
  tile:
    {epochs: 30, graphs: 10, configs: 10, reuse: 0, loss: listmle, top: 0, optimizer: adamw,
     learning_rate: 0.001, weight_decay: 0.0, warmup: 0.0, cosine: false, clip: 1.0e-4, clip_each: true, l2: 1.0e-5}
