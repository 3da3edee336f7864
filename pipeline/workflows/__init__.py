"""The commands that chain stages: `run`, `cv` and `compress`, and their typed config."""
