"""Opening what earlier releases stored: bundles of formats 1 to 4, and the folders of `tune`.

A bundle's scores must never change. Whatever today's classes can express is converted to them. For
the rest, this package has its own parts, which fit the protocols of bundle/contents.py and can only
score.
"""
