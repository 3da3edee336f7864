# @package _global_
# The winner's networks, with their features and optimiser. experiment=winner adds their schedule.
defaults:
  - override /featurize: published
  - override /rerank: none

model:
  name: tgraph
  width: 256
  attention: true  # true, false, or default: off for a network of one random collection
  dropout: 0.2
  deduplicate: true  # compute identical nodes once; exact, but that they share a dropout mask
  shuffles: 10  # scores depend on the batch, so this many batchings are summed
  score_batch: 128

featurize:
  padding: axes
train:
  seeds: 2
  balance: false
  uniform_draws: 0
  validation: {configs: 64}
  layout: {epochs: 48, min_steps: 300, graphs: 1, configs: 64, reuse: 0, loss: hinge, optimizer: adamw, learning_rate: 0.001, weight_decay: 1.0e-5}
  tile: {epochs: 30, graphs: 16, reuse: 0, loss: hinge, top: 0, optimizer: adamw, learning_rate: 0.001, weight_decay: 1.0e-5}
