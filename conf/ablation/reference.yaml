# @package _global_
# The networks that the others are compared with: the default's own, with nothing fitted after them.
train: {out_of_fold: true}
rerank: {enabled: false, rules: false}
predict: {calibrate: false}
