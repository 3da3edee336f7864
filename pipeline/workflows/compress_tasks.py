"""The cached tasks of compression: a bundle's scores, and each step of a chain."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pipeline.autotune.from_networks import CostModelBuilder
from pipeline.compress.steps import CompressionStep
from pipeline.data.prepared import PreparedGraph, by_shard
from pipeline.engine.cache import checkpoint_beside
from pipeline.engine.task import Task
from pipeline.features.featurizer import feature_modules
from pipeline.models import registry
from pipeline.models.device import Resources, choose_device
from pipeline.models.serialization import from_bytes
from pipeline.models.shrinkage import NetworkScores
from pipeline.rerank.reranker import Reranker
from pipeline.scoring.bundle import Ranker
from pipeline.scoring.scored import ConfigScores, write_config_scores
from pipeline.scoring.stored import StoredBundle
from pipeline.support.arrays import Floats
from pipeline.training.member import WEIGHTS


def scoring_tasks(
    bundle: StoredBundle, graphs: Sequence[PreparedGraph], resources: Resources, *, alone: bool
) -> list[Task[ConfigScores]]:
    """With `alone`, by the bundle's cost model, for which no config depends on the others."""
    modules = {name: _modules(networks[0]) for name, networks in bundle.networks.items()}

    def task(shard: Sequence[PreparedGraph]) -> Task[ConfigScores]:
        file = shard[0].file
        name = file.collection if file.collection in bundle.networks else file.kind
        networks, reranker = bundle.networks[name], bundle.rerankers.get(file.kind)
        return Task(
            "compress (scores)",
            [networks, alone or reranker, [graph.key for graph in shard]],
            partial(_score_alone, networks, shard, resources)
            if alone
            else partial(_score, networks, reranker, shard, resources),
            partial(ConfigScores, shard),
            modules=modules[name],
            at_once=resources.at_once,
        )

    return [task(shard) for shard in by_shard(graphs)]


def step_task(step: CompressionStep, resources: Resources) -> Task[bytes]:
    return Task(
        f"compress ({step.method})",
        [step.key, choose_device(resources.device).type],
        partial(_apply, step, resources),
        lambda entry: (entry / WEIGHTS).read_bytes(),
        modules=[registry.module_name({"name": "shared"}), *_modules(step.network)],
        at_once=resources.at_once,
    )


def _modules(network: bytes) -> list[str]:
    spec = from_bytes(network, torch.device("cpu")).spec
    inputs = spec.inputs
    return [registry.module_name(spec.model), *feature_modules(inputs.features, inputs.kind)]


def _score(
    networks: Sequence[bytes],
    reranker: Reranker | None,
    graphs: Sequence[PreparedGraph],
    resources: Resources,
    folder: Path,
) -> None:
    ranker = Ranker([from_bytes(each, resources.claim()).network for each in networks], reranker)
    examples = [graph.load().example for graph in graphs]
    _write(folder, ranker.scores(examples, graphs[0].file.collection, resources.memory))


def _score_alone(
    networks: Sequence[bytes], graphs: Sequence[PreparedGraph], resources: Resources, folder: Path
) -> None:
    loaded = [from_bytes(each, resources.claim()).network for each in networks]
    builder = CostModelBuilder(loaded, resources.memory)
    _write(folder, [builder.alone(graph.load().example) for graph in graphs])


def _write(folder: Path, scores: Sequence[Floats]) -> None:
    """A student needs no familiarity."""
    write_config_scores(folder, (NetworkScores(each, np.zeros(1)) for each in scores))


def _apply(step: CompressionStep, resources: Resources, folder: Path) -> None:
    (folder / WEIGHTS).write_bytes(step.apply(resources, checkpoint_beside(folder)))
