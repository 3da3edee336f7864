# @package _global_
defaults: [reference, _self_]
train: {uniform_draws: 0}
