"""Fitting one network: its batches, its losses and its loop."""
