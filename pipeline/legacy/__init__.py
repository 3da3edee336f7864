"""What only older bundles need. Its results must never change.

Only the bundle loader imports this package. `featurize.revision=1` and `model.revision=1` load
their modules from it by name, as they would a plug-in's.
"""
