"""Bringing a bundle of format 1 or 2 up to today's, as it is read.

Those formats did not store the constants that decide their scores. `constants.json` has the values
that both were made with.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.models.serialization import description_of, redescribed
from pipeline.rerank.blend import Weights
from pipeline.rerank.features import COPY_COLUMNS, Candidates, standardised
from pipeline.rerank.lightgbm_process import predict_trees
from pipeline.rerank.reranker import Reranker, Scores
from pipeline.support.arrays import Floats

CONSTANTS = json.loads(Path(__file__).with_name("constants.json").read_bytes())
_OPTION_COLUMNS = 16


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    rerankers = {kind: CONSTANTS["rerank"] | each for kind, each in manifest["rerankers"].items()}
    features = CONSTANTS["featurize"] | manifest["featurize"]
    return manifest | {"featurize": features, "rerankers": rerankers}


def upgraded_network(content: bytes) -> bytes:
    model, inputs = (description_of(content)[key] for key in ("model", "inputs"))
    inputs["features"] = CONSTANTS["featurize"] | inputs["features"]
    shrinkage = inputs.pop("experience", {})
    inputs["shrinkage"] = {"new": shrinkage.get("elsewhere", 1)}
    if model["name"] == "shared" and inputs["kind"] == "layout":
        model |= {"revision": 1, "shapes": shrinkage.get("seen", [])}
    return redescribed(content, model=model, inputs=inputs)


@dataclass(frozen=True)
class AdditiveReranker(Reranker):
    """Before format 3 the trees read no copies, and predicted whole effects."""

    def _by_configs(self, model: str, graphs: Sequence[Candidates]) -> list[Floats]:
        if self.kind == "layout":
            graphs = [replace(g, features=g.features[:, : -len(COPY_COLUMNS)]) for g in graphs]
        return super()._by_configs(model, graphs)

    def _by_options(self, model: str, graph: Candidates) -> Floats:
        assert graph.layouts is not None and graph.options is not None
        if not len(graph.options):
            return np.zeros(len(graph.rows))
        effects = np.expm1(predict_trees(model, graph.options[:, :_OPTION_COLUMNS]))
        return graph.layouts.summed(self.small_effect * effects)


@dataclass(frozen=True)
class StandardScoreReranker(AdditiveReranker):
    """Format 1 has no `weights`. It blends standard scores, by the one `weight`."""

    def weights_of(self, collection: str | None, evidence: float, familiarity: float) -> Weights:
        return {"reranker": self.weight} if self.weight else {}

    def blended(self, graph: Candidates, scores: Scores, collection: str | None) -> Floats:
        counts, network = graph.counts[graph.rows], graph.network[graph.rows]
        mixed = (1 - self.weight) * standardised(network, counts)
        mixed += self.weight * standardised(scores["reranker"], counts)
        final = mixed.max() + 1 + graph.network - network.max()  # the others follow the shortlist
        final[graph.rows] = mixed
        return np.asarray(final)


def reranker_class(fields: Mapping[str, Any]) -> type[Reranker]:
    """By its fields, and not by the format: a copy of an older bundle is written in today's."""
    if fields.get("weights_if_familiar"):
        return Reranker
    return AdditiveReranker if fields.get("weights") else StandardScoreReranker
