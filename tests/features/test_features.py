"""tests/models/test_rules.py imports these from here."""

from tests.features.builders import SWAPPED, USUAL, two_dots

__all__ = ["SWAPPED", "USUAL", "two_dots"]
