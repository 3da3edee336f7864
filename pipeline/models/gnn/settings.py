"""The settings of `model=shared`. `conf/model/shared.yaml` explains each key."""

from typing import Any, Literal

from pipeline.graph.graph import Kind
from pipeline.support.settings import Count, NonNegative, PositiveCount, ProperFraction, settings


@settings
class Settings:
    width: PositiveCount
    rounds: Count
    attention: bool
    operand_messages: bool
    padding_prior: NonNegative
    dropout: ProperFraction
    readout: Literal["excess", "total"] = "total"  # a bundle that does not say is of format 1
    caution: NonNegative = 0

    @property
    def has_prior(self) -> bool:
        return self.readout == "excess"


def auto_settings(kind: Kind, graphs: int) -> dict[str, Any]:
    """More graphs can teach a wider network. The steps are a judgement; the winners used 256."""
    if kind == "tile":
        return {"width": 64 if graphs < 2000 else 96}
    return {"width": 48 if graphs < 32 else 64 if graphs < 200 else 96}
