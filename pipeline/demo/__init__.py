"""Simulated data in the published schema. It shows that the machinery works, and no more."""
