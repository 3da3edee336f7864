# @package _global_
defaults: [reference, _self_]
featurize: {operand_slots: false}
