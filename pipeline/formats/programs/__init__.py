"""A user's program, from the form in which it was exported to the module that one device runs.

`parsing` and `stablehlo` have jaxlib read it, `sharding` has XLA partition it, `calls` inlines it,
and `loops` counts how often each instruction runs.
"""
