"""The names of `pipeline`, under the name of the distribution and the command."""

from pipeline import *  # noqa: F403
from pipeline import __all__ as __all__
