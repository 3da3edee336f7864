# @package _global_
defaults: [reference, _self_]
featurize: {padding: none}
