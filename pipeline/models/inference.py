"""Scoring graphs with a model's networks, within a memory budget."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from pipeline.features.example import Example
from pipeline.models.network import Footprint, Network
from pipeline.support.arrays import Floats, Ints, starts
from pipeline.support.errors import InputError

_LARGEST_USEFUL_BATCH = 2**25  # bytes; a larger batch of kernels is no faster


class NetworkScores(NamedTuple):
    scores: Floats  # (configs,)
    familiarity: float  # the share of the sites that the networks know; 0 for a kernel


def mean_scores(
    networks: Sequence[Network[Any]], examples: Sequence[Example], memory: float
) -> list[NetworkScores]:
    """Return for each example the mean score of the networks that know it best.

    A network whose fold held the graph's architecture out would only dilute those that know it.
    """
    margin = networks[0].inputs.features.familiarity.margin
    votes = np.array([network.inputs.vote for network in networks])
    predictions = []
    for example, scores in zip(examples, _score_all(networks, examples, memory), strict=True):
        familiarity = np.array([network.inputs.familiarity(example) for network in networks])
        highest = float(familiarity.max())
        weights = np.where(familiarity >= highest - margin, votes, 0)
        predictions.append(NetworkScores(np.average(scores, axis=0, weights=weights), highest))
    return predictions


def _score_all(
    networks: Sequence[Network[Any]], examples: Sequence[Example], memory: float
) -> list[Floats]:
    """Return (networks, configs) scores per example. A graph with nothing to configure gets 0."""
    scores = [np.zeros((len(networks), len(example.configs))) for example in examples]
    configurable = [i for i, e in enumerate(examples) if len(e.sites.opcode) and len(e.configs)]
    # The networks of different collections may need different batches.
    for collection in dict.fromkeys(network.inputs.collection for network in networks):
        group = [i for i, network in enumerate(networks) if network.inputs.collection == collection]
        group_scores = score_examples(
            [networks[i] for i in group], [examples[i] for i in configurable], memory
        )
        for i, example_scores in zip(configurable, group_scores, strict=True):
            scores[i][group] = example_scores
    if not all(np.isfinite(example_scores).all() for example_scores in scores):
        raise InputError(
            "a network gave a score that is not finite. Either its training diverged (lower the "
            "learning rate), or a file holds values far outside the dataset's."
        )
    return scores


@torch.inference_mode()
def score_examples(
    networks: Sequence[Network[Any]], examples: Sequence[Example], memory: float
) -> list[Floats]:
    """Return (networks, configs) scores per example.

    The networks must be of one model, since each batch is prepared once and serves them all.
    """
    collator = networks[0].collator()
    for network in networks:
        if network.training:
            network.eval()
    scores = []
    for group in _group_small_kernels(collator.footprint, examples, memory):
        bounds = starts(np.array([len(example.configs) for example in group]))
        pieces: Iterable[tuple[Ints | slice, Any]]
        if len(group) > 1:
            pieces = [(slice(None), collator.collate(group, memory))]
        else:
            pieces = collator.pieces(group[0], memory)
        totals = torch.zeros(0)  # (networks, configs, ...), once the first piece shows its shape
        for rows, piece in pieces:
            added = torch.stack([network.contribution(piece) for network in networks]).double()
            if not len(totals):
                totals = added.new_zeros(len(networks), int(bounds[-1]), *added.shape[2:])
            totals[:, rows] += added
        finished = [network.finish(total) for network, total in zip(networks, totals, strict=True)]
        scores += np.split(torch.stack(finished).cpu().numpy(), bounds[1:-1], axis=1)
    return scores


def _group_small_kernels(
    footprint: Footprint, examples: Sequence[Example], memory: float
) -> Iterator[list[Example]]:
    """Yield the examples in order: each layout graph alone, and as many kernels as fit together."""
    room = min(memory, _LARGEST_USEFUL_BATCH)
    group: list[Example] = []
    for example in examples:
        if group and (example.kind == "layout" or footprint.batch_bytes([*group, example]) > room):
            yield group
            group = []
        group.append(example)
    if group:
        yield group
