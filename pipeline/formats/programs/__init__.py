"""A user's program, from the form in which it was exported to the module that one device runs.

`parsing` and `stablehlo` have jaxlib read it, `sharding` has XLA partition it, `calls` inlines it,
`loops` counts how often each instruction runs, and `metadata` finds its line in the source.
"""
