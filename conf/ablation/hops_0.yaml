# @package _global_
defaults: [reference, _self_]
prune: {hops: 0}
