# @package _global_
# The dataset paper's network, on the whole graph.
defaults:
  - override /prune: none
  - override /featurize: published
  - override /rerank: none

model:
  name: baseline
  width: 64
  rounds: 3
  convolution: sage  # sage or gcn
  join: early  # config features join the nodes (early), or come after the graph layers (late)

train:
  seeds: 2
  balance: false
  uniform_draws: 0
  validation: {configs: 64}
  layout: {epochs: 48, min_steps: 300, graphs: 1, configs: 16, reuse: 0, loss: listmle, learning_rate: 0.001}
  tile: {reuse: 0, graphs: 10, configs: 16, loss: listmle, top: 0, learning_rate: 0.001}
