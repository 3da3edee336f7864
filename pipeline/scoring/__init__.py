"""Scoring with trained models, and the bundles that store them."""
