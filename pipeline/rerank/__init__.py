"""The LightGBM reranker, which learns from the first model's out-of-fold scores."""
