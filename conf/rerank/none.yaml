# @package _global_
# The networks alone. Nothing is fitted out of fold, so a single model trains no fold networks.
defaults:
  - lightgbm@rerank
  - _self_

rerank: {enabled: false, rules: false}
predict: {calibrate: false}
