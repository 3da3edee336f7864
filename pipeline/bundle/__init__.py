"""A *bundle* is a trained ensemble: what it holds, its folder, and scoring a graph with it."""
