"""The names of `pipeline.extend`."""

from pipeline.extend import *  # noqa: F403
