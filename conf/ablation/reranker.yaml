# @package _global_
rerank: {enabled: true}
