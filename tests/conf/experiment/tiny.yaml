# @package _global_
# The tests' preset: every stage in seconds, with scores that mean nothing.
model: {width: 16}
train: {steps: 10, seeds: 1, folds: 2, uniform_draws: 200, validation: {times: 2}}
rerank: {trees: 10}
