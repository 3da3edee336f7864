"""Scoring graphs with networks of one model, within a memory budget."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from pipeline.arrays import Floats, starts
from pipeline.features.example import Example
from pipeline.models.footprint import Footprint
from pipeline.models.network import Network


@torch.inference_mode()
def score(
    networks: Sequence[Network[Any]], examples: Sequence[Example], memory: float
) -> list[Floats]:
    """Per example, (networks, configs) scores. The networks must be of one model.

    Each batch is prepared once and serves them all.
    """
    lead, collator = networks[0], networks[0].collator()
    for network in networks:
        if network.training:
            network.eval()
    scores = []
    for together in _small_kernels_together(collator.footprint, examples, memory):
        bounds = starts(np.array([len(example.configs) for example in together]))
        totals = torch.zeros(len(networks), int(bounds[-1]), dtype=torch.float64)
        whole = [(slice(None), collator.collate(together, memory))] if len(together) > 1 else None
        for rows, piece in whole or collator.pieces(together[0], memory):
            totals[:, rows] += torch.stack([n.contribution(piece) for n in networks]).cpu()
        scores += np.split(lead.finish(totals).numpy(), bounds[1:-1], axis=1)
    return scores


def _small_kernels_together(
    footprint: Footprint, examples: Sequence[Example], memory: float
) -> Iterator[list[Example]]:
    room = min(memory, 2**25)  # a larger batch is no faster
    together: list[Example] = []
    for example in examples:
        if together and (
            example.kind == "layout" or footprint.batch_bytes([*together, example]) > room
        ):
            yield together
            together = []
        together.append(example)
    if together:
        yield together
