"""LightGBM: `model=lightgbm` in model.py, and the process in which all LightGBM models run."""
