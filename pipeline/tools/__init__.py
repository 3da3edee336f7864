"""What works on finished runs and bundles: autotuning, compression, tuning and blending.

The main path, from the data to the submission, imports none of it.
"""
