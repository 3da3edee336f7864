"""One step of a compression chain, with its fine-tuning."""

import math
from collections.abc import Callable
from dataclasses import replace

from pipeline.compress import quantisation, weight_pruning
from pipeline.compress.options import CompressSettings, Method
from pipeline.models.weights import StorableNetwork

# Trains a network in place, for a fraction of the usual number of steps.
Train = Callable[[StorableNetwork, float], object]


def apply(
    method: Method, saved: StorableNetwork, options: CompressSettings, train: Train
) -> StorableNetwork:
    """Any method but `distill`, which starts from no network."""

    def finetune(subject: StorableNetwork, fraction: float) -> None:
        with weight_pruning.keeping_zeros(subject.network):
            train(subject, options.finetune * fraction)

    if method == "kmeans":
        return quantisation.share_weights(saved, options.clusters)
    if method in ("int8", "qat"):
        with quantisation.rounding_weights(saved.network):
            if method == "qat":
                finetune(saved, 1)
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
        finetune(saved, 1 / pruning.iterations)
    return replace(saved, storage="float32")
