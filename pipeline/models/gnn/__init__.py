"""The default model, `model=shared`: nodes and configs that would compute the same vector share it.

What it computes:

    network.py      the network; read this first
    prior.py        the cost model whose coefficients the network corrects
    attention.py    the attention across configs
    shrinkage.py    how far the corrections count on a new architecture
    plain.py        the same scores without any sharing, which the tests compare with

How it shares:

    dedup.py        finds the distinct states of a graph
    collators.py    turns those into the tensors of batch.py
    readout.py      sums the states' costs for each config
"""
