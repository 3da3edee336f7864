"""The LightGBM reranker, which learns from the models' out-of-fold scores."""
