"""A cost model of one graph, for autotuners: predict, update, propose, explain."""
