"""The names of `pipeline`, under the name of the distribution and the command."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline import *  # noqa: F403
    from pipeline import __version__ as __version__
else:
    from pipeline import __all__, __dir__, __getattr__, __version__  # noqa: F401
