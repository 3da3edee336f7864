"""From a pruned graph to the columns that the networks and the reranker read."""
