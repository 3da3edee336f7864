"""ingest -> prune -> featurize -> train -> predict -> rerank -> evaluate -> submit.

Each stage is one module with one public function, `tasks`. That takes the results of earlier stages
and the stage's own settings, and returns tasks for the engine to run. No stage imports another.
"""
