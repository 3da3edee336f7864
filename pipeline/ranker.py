"""From featurized graphs to scores: an ensemble of networks, then perhaps a reranker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pipeline.arrays import Floats
from pipeline.errors import InputError
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings
from pipeline.models.network import Network, score
from pipeline.rerank.reranker import Reranker, Scores
from pipeline.rerank.tables import candidates


@dataclass(frozen=True)
class Ranker:
    networks: Sequence[Network[Any]]
    reranker: Reranker | None

    def scores(self, examples: Sequence[Example], memory: float) -> list[Floats]:
        """The final score of each example's configs, which must be distinct."""
        network = ensemble_scores(self.networks, examples, memory)
        reranker = self.reranker if self.reranker and self.reranker.weight else None
        features = self.networks[0].inputs.features
        return [each.blend for each in reranked(reranker, examples, network, features, memory)]


def ensemble_scores(
    networks: Sequence[Network[Any]], examples: Sequence[Example], memory: float
) -> list[Floats]:
    """The mean of the networks' scores. A graph with nothing to configure scores 0."""
    totals = [np.zeros(len(example.configs)) for example in examples]
    open_ = [i for i, each in enumerate(examples) if len(each.sites.opcode) and len(each.configs)]
    for collection in dict.fromkeys(network.inputs.collection for network in networks):
        alike = [network for network in networks if network.inputs.collection == collection]
        for i, scores in zip(
            open_, score(alike, [examples[i] for i in open_], memory), strict=True
        ):
            totals[i] += scores.sum(axis=0) / len(networks)
    if not all(np.isfinite(scores).all() for scores in totals):
        raise InputError(
            "a network gave a score that is not finite. Either its training diverged (lower the "
            "learning rate), or a file holds values far outside the dataset's."
        )
    return totals


def reranked(
    reranker: Reranker | None,
    examples: Sequence[Example],
    network: Sequence[Floats],
    features: FeatureSettings,
    memory: float,
) -> list[Scores]:
    if reranker is None:
        return [Scores(scores, None, scores) for scores in network]
    return reranker.scores(
        [
            candidates(example, scores, features, reranker.shortlist, memory)
            for example, scores in zip(examples, network, strict=True)
        ]
    )


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device={name}: unknown device; use auto, cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={name}: torch finds no such GPU; use device=cpu or device=auto")
    return device
