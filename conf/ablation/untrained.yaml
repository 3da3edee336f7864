# @package _global_
# What the networks start from.
defaults: [reference, _self_]
train: {steps: 1, layout: {learning_rate: 1.0e-12}, tile: {learning_rate: 1.0e-12}}
