# @package _global_
# Costs of whole nodes, with no prior to start from, and a loss on order alone.
defaults: [reference, _self_]
model: {readout: total}
train: {layout: {loss: logistic}}
