"""Graphs, their candidate configs, and the structure found in them. No files, no torch."""
