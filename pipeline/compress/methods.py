"""One step of a compression chain, with its fine-tuning."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pipeline.compress import quantisation, weight_pruning
from pipeline.compress.options import CompressSettings, Method
from pipeline.models.network import Network
from pipeline.models.weights import Saved

# Trains a network in place, for a fraction of the usual number of steps.
Train = Callable[[Network[Any], float], None]


def apply(method: Method, saved: Saved, options: CompressSettings, train: Train) -> Saved:
    """For `distill`, `saved` is the untrained student."""

    def finetune(network: Network[Any], fraction: float) -> None:
        with weight_pruning.keeping_zeros(network):
            train(network, options.finetune * fraction)

    if method == "distill":
        train(saved.network, 1)
        return saved
    if method == "kmeans":
        return quantisation.share_weights(saved, options.clusters)
    if method in ("int8", "qat"):
        with quantisation.rounding_weights(saved.network):
            if method == "qat":
                finetune(saved.network, 1)
        return replace(saved, storage="int8")

    pruning, model = options.weight_pruning, saved.blueprint.model
    for iteration in range(1, pruning.iterations + 1):
        done = iteration / pruning.iterations
        if method == "connections":
            saved = weight_pruning.drop_connections(saved, 1 - (1 - pruning.connections) ** done)
        elif method == "channels":
            width = math.ceil(round(model["width"] * (1 - pruning.channels * done), 6))
            saved = weight_pruning.keep_channels(saved, width)
        else:
            saved = weight_pruning.keep_rounds(
                saved, model["rounds"] - math.ceil(pruning.layers * done)
            )
        finetune(saved.network, 1 / pruning.iterations)
    return replace(saved, storage="float32")
