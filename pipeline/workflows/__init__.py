"""The commands that chain stages or drive a search, and their typed config."""
