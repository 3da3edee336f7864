# @package _global_
# The reference's very networks, with LightGBM.
defaults: [reference, _self_]
rerank: {enabled: true}
