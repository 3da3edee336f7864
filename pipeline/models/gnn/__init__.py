"""The default model. Read network.py first.

It is called `model=shared`, because nodes and configs that would compute the same vector share it.
"""
