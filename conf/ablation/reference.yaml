# @package _global_
# The network that the others are compared with. Without a reranker, no folds are trained.
rerank: {enabled: false}
