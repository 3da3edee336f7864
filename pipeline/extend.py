"""All that a plug-in may import from tpurank. docs/python.md describes it."""

from pipeline.models.plugin import PlainNetwork
from pipeline.support.settings import settings

__all__ = ["PlainNetwork", "settings"]
