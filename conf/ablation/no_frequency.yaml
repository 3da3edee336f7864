# @package _global_
defaults: [reference, _self_]
featurize: {groups: {frequency: false, repeats: false}}
