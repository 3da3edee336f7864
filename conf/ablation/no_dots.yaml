# @package _global_
defaults: [reference, _self_]
featurize: {groups: {dots: false}}
