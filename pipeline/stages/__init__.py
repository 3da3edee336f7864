"""ingest -> prune -> featurize -> train -> predict -> rerank -> blend -> evaluate -> submit.

Each stage is one module. Its functions take the results of earlier stages and the stage's own
settings, and return tasks for the engine to run. No stage imports another.
"""
