"""The figures in docs/ come from here. See `make bench`."""
