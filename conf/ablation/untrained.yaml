# @package _global_
# What the network starts from.
defaults: [reference, _self_]
train: {layout: {learning_rate: 1.0e-12}}
