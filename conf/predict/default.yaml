held_out_configs: 1000  # scored out of fold per layout training graph, for the reranker and the blend
calibrate: true  # a model may choose a setting on held-out graphs; the default chooses its shrinkage
