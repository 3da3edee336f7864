"""All that a plug-in may import from tpurank. docs/python.md describes it."""

from pipeline.models.plain import PlainNetwork
from pipeline.settings import settings

__all__ = ["PlainNetwork", "settings"]
