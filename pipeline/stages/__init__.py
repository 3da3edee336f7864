"""ingest -> prune -> featurize -> train -> predict -> rerank -> blend -> evaluate -> submit.

Each stage is one module, whose first function takes the results of earlier stages and returns its
own. A costly stage hands its work to the runner as tasks, which are cached and run side by side.
No stage imports another. workflows/run.py calls them in order. shrinkage.py is the first part of
`predict`.
"""
