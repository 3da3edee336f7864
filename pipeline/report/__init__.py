"""Showing results: the HTML reports, the summary of a sweep, and pandas frames."""
