"""ingest -> prune -> featurize -> train -> predict -> rerank -> evaluate -> submit.

One module per stage. `run` and `cv` chain them, `runner` spreads their tasks over processes, and
`cache` keeps what those tasks make.
"""
