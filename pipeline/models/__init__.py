"""The models: the default in gnn/, LightGBM in trees/, the papers' in published/, the rules."""
