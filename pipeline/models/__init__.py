"""The models: the default in gnn/, the papers' in published/, the rules, and what all share."""
