"""The networks: the default in gnn/, the papers' in published/, and what they have in common."""
