"""Several models in one run: their trials, their scores, and the blend of those.

An ensemble has *models*, and each model has *members*: its networks, by seed and by fold. A
*scorer* is anything that scores configs: a model, the reranker, a rule, or the blend.
"""
