# @package _global_
# The network that the others are compared with. It is used alone, as with rerank=none.
rerank: {enabled: false, rules: false}
predict: {calibrate: false}
