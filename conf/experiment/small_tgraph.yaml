# @package _global_
# The winner's architecture at a quarter of its width, with our features, loss and optimiser.
defaults:
  - override /model: tgraph
  - override /featurize: default

model: {width: 64, attention: false, dropout: 0.0}
featurize:
  groups: {frequency: false}  # a step's 32 configs are too few to count options in
train:
  seeds: 1
  per_collection: separate
  validation: {times: 0}
  layout: {epochs: 240, configs: 32, loss: logistic, optimizer: muon, learning_rate: 0.002}
