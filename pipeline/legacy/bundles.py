"""Bringing a bundle of format 1 or 2 up to today's, as it is read.

Those formats did not store the constants that decide their scores. `constants.json` has the values
that both were made with.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.models.serialization import description_of, redescribed
from pipeline.rerank.features import Candidates, standardised
from pipeline.rerank.reranker import Reranker, Scores
from pipeline.support.arrays import Floats

CONSTANTS = json.loads(Path(__file__).with_name("constants.json").read_bytes())


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    rerankers = {kind: CONSTANTS["rerank"] | each for kind, each in manifest["rerankers"].items()}
    features = CONSTANTS["featurize"] | manifest["featurize"]
    return manifest | {"featurize": features, "rerankers": rerankers}


def upgraded_network(content: bytes) -> bytes:
    inputs = description_of(content)["inputs"]
    inputs["features"] = CONSTANTS["featurize"] | inputs["features"]
    inputs["shrinkage"] = inputs.pop("experience", {})
    return redescribed(content, inputs=inputs)


@dataclass(frozen=True)
class StandardScoreReranker(Reranker):
    """Format 1 has no `weights`. It blends standard scores, by the one `weight`."""

    def parts_in_use(self, collection: str | None, evidence: float) -> set[str]:
        return {"reranker"} if self.weight else set()

    def blended(self, graph: Candidates, scores: Scores, collection: str | None) -> Floats:
        counts, network = graph.counts[graph.rows], graph.network[graph.rows]
        mixed = (1 - self.weight) * standardised(network, counts)
        mixed += self.weight * standardised(scores["reranker"], counts)
        final = mixed.max() + 1 + graph.network - network.max()  # the others follow the shortlist
        final[graph.rows] = mixed
        return np.asarray(final)
