held_out_configs: 1000  # scored out of fold per layout training graph, for the reranker to learn from
