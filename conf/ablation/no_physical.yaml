# @package _global_
defaults: [reference, _self_]
featurize: {groups: {physical: false, tiling: false, alignment: false}}
