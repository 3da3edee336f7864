"""How often each option occurs among the graph's candidates, duplicates included.

This reads no label, but it does exploit how the candidates were found: a genetic search starts
from the compiler's choice and keeps what is fast. On random candidates it says nothing.
"""

import numpy as np

from pipeline.arrays import Floats, Ints
from pipeline.features.views import Choices, Columns
from pipeline.graph import columns
from pipeline.graph.configs import SLOTS

_RAREST = 1e-3  # one config in a test file; longer files must not reach values never trained on
_SLOT_KEYS = 7**columns.MAX_RANK


def layout_columns(choices: Choices) -> Columns:
    configs = choices.example.layouts
    group = configs.option_group
    share = np.zeros(len(group))
    for used in np.unique(configs.group[choices.site]).tolist():
        first, last = configs.option_start[used : used + 2]
        share[first:last] = np.bincount(configs.choices[used], configs.counts, last - first)
    share /= configs.counts.sum()

    slots = configs.options.reshape(-1, SLOTS, columns.MAX_RANK).astype(np.int64) + 1
    slot_key = group[:, None] * _SLOT_KEYS + slots @ 7 ** np.arange(columns.MAX_RANK)
    found: Columns = {}
    for name, key in [
        ("output", slot_key[:, 0]),
        ("operand_lhs", slot_key[:, 1]),
        ("operand_rhs", slot_key[:, 2]),
        ("operand_option", np.arange(len(group))),
    ]:
        for measure, values in _popularity(key, group, share).items():
            found[f"{name}_{measure}"] = values[choices.option]
    return found


def _popularity(key: Ints, group: Ints, share: Floats) -> Columns:
    """Per option: how common its `key` is, in itself and beside its group's commonest."""
    label = np.unique(key, return_inverse=True)[1]
    total = np.bincount(label, share)[label]
    commonest = np.zeros(group.max(initial=0) + 1)
    np.maximum.at(commonest, group, total)
    log_share = np.log(total + _RAREST)
    return {
        "frequency": log_share,
        "rarity": np.log(commonest[group] + _RAREST) - log_share,
        "is_commonest": total >= commonest[group] - 1e-12,
    }
