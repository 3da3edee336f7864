"""LightGBM on out-of-fold network scores and tabular features."""
