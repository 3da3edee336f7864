# @package _global_
# A config's cost is only a sum over its nodes and copy edges.
defaults: [reference, _self_]
model: {pooled: 0}
