"""The dataset: fetching it, naming its files, its folds, and its graphs as the cache holds them."""
