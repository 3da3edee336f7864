"""Stands in for a LightGBM that cannot load OpenMP."""

raise OSError("libgomp.so.1: cannot open shared object file: No such file or directory")
