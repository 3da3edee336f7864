# @package _global_
# The reference's very network, with LightGBM. The fold networks only give it scores to learn from.
defaults: [reference, _self_]
rerank: {enabled: true}
train: {folds_vote: false}
