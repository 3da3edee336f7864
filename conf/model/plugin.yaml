# @package _global_
# A model of your own; see docs/python.md. Give its settings as +model.KEY=VALUE.
model:
  name: null  # of a plug-in; null: the one model among `plugins`
train:
  layout: {epochs: 120, min_steps: 320, graphs: 1, configs: 256, reuse: 3, loss: logistic, optimizer: adamw, learning_rate: 0.002}
  tile: {epochs: 30, graphs: 16, loss: logistic, optimizer: adamw, learning_rate: 0.002}
