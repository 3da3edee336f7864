"""The LightGBM reranker, on out-of-fold network scores and tabular features; and the blend."""
