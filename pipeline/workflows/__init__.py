"""`run` and `cv`, which chain the stages, and their typed config. Read run.py first."""
