"""Scoring graphs with a model's networks, within a memory budget."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from pipeline.features.example import Example
from pipeline.models.network import Footprint, Network
from pipeline.support.arrays import Floats, starts
from pipeline.support.errors import InputError


class NetworkScores(NamedTuple):
    scores: Floats  # (configs,)
    familiarity: float  # the share of the sites that the networks know; 0 for a kernel


def mean_scores(
    networks: Sequence[Network[Any]], examples: Sequence[Example], memory: float
) -> list[NetworkScores]:
    """Per example, the weighted mean of its best-informed networks' scores.

    A network whose fold held the graph's architecture out would only dilute those that know it.
    A graph with nothing to configure scores 0.
    """
    totals = [np.zeros((len(networks), len(example.configs))) for example in examples]
    open_ = [i for i, each in enumerate(examples) if len(each.sites.opcode) and len(each.configs)]
    for collection in dict.fromkeys(network.inputs.collection for network in networks):
        alike = [i for i, network in enumerate(networks) if network.inputs.collection == collection]
        found = score([networks[j] for j in alike], [examples[i] for i in open_], memory)
        for i, scores in zip(open_, found, strict=True):
            totals[i][alike] = scores
    if not all(np.isfinite(scores).all() for scores in totals):
        raise InputError(
            "a network gave a score that is not finite. Either its training diverged (lower the "
            "learning rate), or a file holds values far outside the dataset's."
        )
    margin, results = networks[0].inputs.features.familiarity.margin, []
    votes = np.array([network.inputs.vote for network in networks])
    for example, scores in zip(examples, totals, strict=True):
        known = np.array([network.inputs.familiarity(example) for network in networks])
        most = float(known.max())
        weights = votes * (known >= most - margin)
        results.append(NetworkScores(np.average(scores, axis=0, weights=weights), most))
    return results


@torch.inference_mode()
def score(
    networks: Sequence[Network[Any]], examples: Sequence[Example], memory: float
) -> list[Floats]:
    """Per example, (networks, configs) scores. The networks must be of one model.

    Each batch is prepared once and serves them all.
    """
    collator = networks[0].collator()
    for network in networks:
        if network.training:
            network.eval()
    scores = []
    for together in _small_kernels_together(collator.footprint, examples, memory):
        bounds = starts(np.array([len(example.configs) for example in together]))
        whole = [(slice(None), collator.collate(together, memory))] if len(together) > 1 else None
        totals = torch.zeros(0)
        for rows, piece in whole or collator.pieces(together[0], memory):
            added = torch.stack([network.contribution(piece) for network in networks]).double()
            if not len(totals):
                totals = added.new_zeros(len(networks), int(bounds[-1]), *added.shape[2:])
            totals[:, rows] += added
        finished = torch.stack([n.finish(each) for n, each in zip(networks, totals, strict=True)])
        scores += np.split(finished.cpu().numpy(), bounds[1:-1], axis=1)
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
