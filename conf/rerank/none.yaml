# @package _global_
# The networks alone. Nothing is fitted out of fold, so a single model needs no folds.
defaults:
  - lightgbm@rerank
  - _self_

rerank: {enabled: false, rules: false}
predict: {calibrate: false}
