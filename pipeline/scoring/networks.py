"""Scoring graphs with an ensemble."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.arrays import Floats
from pipeline.errors import InputError
from pipeline.features.example import Example
from pipeline.models.inference import score
from pipeline.models.network import Network


def member_scores(
    networks: Sequence[Network[Any]], examples: Sequence[Example], memory: float
) -> list[Floats]:
    """Per example, (networks, configs) scores. A graph with nothing to configure scores 0."""
    totals = [np.zeros((len(networks), len(example.configs))) for example in examples]
    open_ = [i for i, each in enumerate(examples) if len(each.sites.opcode) and len(each.configs)]
    for collection in dict.fromkeys(network.inputs.collection for network in networks):
        alike = [i for i, network in enumerate(networks) if network.inputs.collection == collection]
        for i, scores in zip(
            open_,
            score([networks[j] for j in alike], [examples[i] for i in open_], memory),
            strict=True,
        ):
            totals[i][alike] = scores
    if not all(np.isfinite(scores).all() for scores in totals):
        raise InputError(
            "a network gave a score that is not finite. Either its training diverged (lower the "
            "learning rate), or a file holds values far outside the dataset's."
        )
    return totals
