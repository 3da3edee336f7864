"""The default model, `model=shared`. Read network.py first."""
