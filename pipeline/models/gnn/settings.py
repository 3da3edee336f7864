"""The settings of `model=shared`. `conf/model/shared.yaml` explains each key."""

from typing import Any, Literal

import numpy as np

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
    """The width grows with the log of the number of graphs. Its top is a judgement."""
    counts, widths = ([4, 500], [48, 96]) if kind == "layout" else ([500, 5000], [64, 96])
    return {"width": 16 * round(np.interp(np.log(graphs), np.log(counts), widths) / 16)}
