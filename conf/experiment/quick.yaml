# @package _global_
# A short run of the default model, to try a change. With fewer steps, the reranker only makes up
# for training that is missing.
train: {steps: 200, seeds: 1, folds: 2, validation: {times: 4}}
rerank: {trees: 100}
