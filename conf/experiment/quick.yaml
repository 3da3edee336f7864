# @package _global_
# Every stage in seconds, to try a change. The scores are poor.
model: {width: 16}
train: {steps: 20, seeds: 1, folds: 2, uniform_draws: 200, validation: {times: 2}}
rerank: {trees: 10}
