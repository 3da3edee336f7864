# @package _global_
defaults: [reference, _self_]
model: {operand_messages: true}
