# @package _global_
defaults: [reference, _self_]
model: {caution: 0}
