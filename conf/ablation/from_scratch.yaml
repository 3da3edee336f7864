# @package _global_
# Prices for whole nodes, with no rule to start from, and a loss on order alone.
defaults: [reference, _self_]
model: {readout: total}
train: {layout: {loss: logistic}}
