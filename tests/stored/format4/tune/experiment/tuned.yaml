# @package _global_
# trial 0 is the best of 2, at 0.194, a development score on folds of the train split.
defaults:
- override /model: shared
rerank:
  trees: 10
train:
  steps: 2
  folds: 2
  uniform_draws: 200
  validation:
    times: 2
  per_collection: joint
  layout:
    learning_rate: 0.002
    loss: gaps
model:
  width: 8
  rounds: 2
  operand_messages: false
prune:
  hops: 1
