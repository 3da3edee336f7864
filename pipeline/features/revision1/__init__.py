"""The feature groups as `featurize.revision=1` has them, where they differ from today's.

Bundles of format 1 read these columns, so they never change.
"""
