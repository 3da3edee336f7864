"""Making one small network of a bundle: distillation, weight pruning and quantisation."""
