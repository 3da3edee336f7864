"""`tpurank blend`: merging finished submissions or runs, with given weights or with fitted ones.

Each input is a scorer, named by its place among the inputs: "0", "1" and so on.
"""
