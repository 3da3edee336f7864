"""How often each option occurs among the graph's candidates, duplicates included.

This reads no label, but it does exploit how the candidates were found. Every column is scaled by
how far they deserve that, so all are 0 for uniform candidates, and for a handful.
"""

import numpy as np

from pipeline.features.selection import OUTPUT, WHOLE
from pipeline.features.views import Choices, Columns

_SLOTS = {"output": OUTPUT, "lhs": (0, 1), "rhs": (0, 2), "option": WHOLE}


def layout_columns(choices: Choices) -> Columns:
    selection = choices.example.selection
    found = {"trust": np.ones(len(selection.share))}
    for name, slots in _SLOTS.items():
        found[f"{name}_frequency"] = np.log(selection.relative(slots))
        found[f"{name}_rarity"] = selection.rarity(slots)
        found[f"{name}_rejected"] = selection.rejected(slots)
    return {name: selection.trust * values[choices.option] for name, values in found.items()}
