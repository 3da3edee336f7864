"""`model=lightgbm`, which is in model.py; and the process in which all LightGBM models run."""
