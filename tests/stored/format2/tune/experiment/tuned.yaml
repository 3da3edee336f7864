# @package _global_
# Trial 1, the best of 2: 0.0186 on folds of the train split, a development score.
defaults:
- override /model: shared
train:
  steps: 2
  folds: 2
  fold_seeds: 1
  uniform_draws: 200
  validation:
    times: 2
  per_collection: joint
  layout:
    epochs: 60
    learning_rate: 0.003
    loss: hinge
  tile:
    epochs: 60
    learning_rate: 0.002
rerank:
  trees: 10
  pairs: 200
model:
  width: 8
  rounds: 1
  operand_messages: false
