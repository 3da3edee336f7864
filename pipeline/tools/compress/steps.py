"""The cached work of compression: a bundle's scores, and each step of a chain of methods."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.bundle.contents import StoredBundle
from pipeline.bundle.ranker import Ranker
from pipeline.data.prepared import PreparedGraph, by_shard
from pipeline.data.tree import protobuf_beside
from pipeline.engine.cache import checkpoint_beside
from pipeline.engine.task import Task
from pipeline.ensemble.result import ScoredShard
from pipeline.ensemble.score_table import BLEND, ScoreTable, write_tables
from pipeline.features.featurizer import feature_modules
from pipeline.formats.npz import read_with
from pipeline.formats.protobuf import with_exact_dimensions
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph, Kind
from pipeline.models.device import Resources
from pipeline.models.registry import module_name
from pipeline.models.serialization import StorableNetwork, from_bytes, model_of, to_bytes
from pipeline.tools.autotune.from_networks import CostModelBuilder
from pipeline.tools.compress import distillation, quantisation, weight_pruning
from pipeline.tools.compress.settings import CompressSettings, Method
from pipeline.training.batches import Supervised, TrainingGraph
from pipeline.training.fitting import NewNetwork, Schedule, fit_network
from pipeline.training.member import WEIGHTS
from pipeline.training.settings import TrainSettings

_FINETUNING_RATE = 0.25  # of the usual learning rate
# Trains a network in place, for a fraction of the usual number of steps.
Train = Callable[[StorableNetwork, float], object]


@dataclass(frozen=True)
class CompressionStep:
    method: Method
    options: CompressSettings
    train: TrainSettings
    seed: int
    start: bytes | NewNetwork  # distillation starts afresh, and the others from a stored network
    teacher: Sequence[ScoredShard]  # of the training graphs

    @property
    def kind(self) -> Kind:
        return self.teacher[0].graphs[0].file.kind

    @property
    def key(self) -> object:
        options = self.options
        own = {"distill": options.student, "kmeans": options.clusters, "int8": None, "qat": None}
        return [
            [self.method, own.get(self.method, options.weight_pruning), options.teaching],
            [self.method != "distill" and options.finetune, self.train, self.seed],
            [self.start, [shard.key for shard in self.teacher]],
        ]

    def apply(self, resources: Resources, checkpoint: Path) -> bytes:
        if isinstance(self.start, NewNetwork):
            return to_bytes(self._fit(resources, checkpoint, self.start, 1))
        network = from_bytes(self.start, resources.claim())
        finetune = partial(self._fit, resources, None)
        return to_bytes(apply_method(self.method, network, self.options, finetune))

    def _fit(
        self,
        resources: Resources,
        checkpoint: Path | None,
        start: NewNetwork | StorableNetwork,
        fraction: float,
    ) -> StorableNetwork:
        teaching, recipe = self.options.teaching, self.train.recipe(self.kind)
        listens = teaching.teacher_weight > 0
        graphs = [
            TrainingGraph(partial(_supervised, shard, index, listens=listens))
            for shard in self.teacher
            for index, graph in enumerate(shard.graphs)
            if listens or (graph.learnable and not graph.uniform)
        ]
        steps = math.ceil(fraction * self.train.steps_for(self.kind, len(graphs)))
        options = self.train
        if self.method != "distill":  # Muon would fill dropped connections in again
            options = options.with_rates_times(_FINETUNING_RATE, optimizer="adamw")
        schedule = Schedule(f"{self.kind} {self.method}", options, steps, self.seed, checkpoint)
        objective = distillation.distillation_objective(recipe, teaching) if listens else None
        return fit_network(start, graphs, schedule, resources, objective)[0]


def _supervised(shard: ScoredShard, index: int, *, listens: bool) -> Supervised:
    graph = shard.graphs[index].load()
    example = graph.example
    if shard.graphs[index].uniform:  # its labels are only fitted, and the teacher's are wanted
        example = replace(example, runtime=example.runtime * math.nan)
    if not listens:
        return Supervised(example)
    scores = np.zeros(len(example.configs))
    scores[graph.number] = shard.table(index).by_row(BLEND)
    return Supervised(example, distillation.teacher_logits(example, scores))


def apply_method(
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

    pruning, model = options.weight_pruning, saved.spec.model
    for iteration in range(1, pruning.iterations + 1):
        done = iteration / pruning.iterations
        if method == "connections":
            saved = weight_pruning.drop_connections(saved, 1 - (1 - pruning.connections) ** done)
        elif method == "channels":
            width = math.ceil(round(model["width"] * (1 - pruning.channels * done), 6))
            saved = weight_pruning.keep_channels(saved, width)
        else:
            rounds = model["rounds"] - math.ceil(pruning.layers * done)
            saved = weight_pruning.keep_rounds(saved, rounds)
        finetune(saved, 1 / pruning.iterations)
    return replace(saved, storage="float32")


def scoring_tasks(
    bundle: StoredBundle, graphs: Sequence[PreparedGraph], resources: Resources, *, alone: bool
) -> list[Task[ScoredShard]]:
    """With `alone`, by the bundle's cost model, for which no config depends on the others."""

    def task(shard: Sequence[PreparedGraph]) -> Task[ScoredShard]:
        file, twin = shard[0].file, shard[0].search_history()
        models = bundle.settings(file.kind)
        modules = list(map(module_name, models.values()))
        for name in models:
            modules += feature_modules(bundle.models[name].features, file.kind)
        return Task(
            "compress (scores)",
            [bundle, alone, file.collection, twin and twin.key, [graph.key for graph in shard]],
            partial(_score, bundle, shard, resources, alone),
            lambda entry: ScoredShard(shard, entries={BLEND: entry}),
            modules=modules,
            demand=resources.demand,
        )

    return [task(shard) for shard in by_shard(graphs)]


def step_task(step: CompressionStep, resources: Resources) -> Task[bytes]:
    model = model_of(step.start) if isinstance(step.start, bytes) else step.start.model
    features = step.teacher[0].graphs[0].features
    return Task(
        f"compress ({step.method})",
        [step.key, resources.device_type, resources.memory],
        partial(_apply, step, resources),
        lambda entry: (entry / WEIGHTS).read_bytes(),
        modules=[module_name(model), *feature_modules(features, step.kind)],
        demand=resources.demand,
    )


def as_graph(prepared: PreparedGraph) -> Graph:
    """The whole graph with those rows as its configs, so that any model can read it."""
    rows, path = prepared.measured(), prepared.file.path
    configs = replace(rows.example.configs.take(rows.number), counts=np.ones(len(rows.number), int))
    if isinstance(configs, LayoutConfigs):
        configs = replace(configs, nodes=rows.example.rows[configs.nodes])
    graph, protobuf = read_with(path, configs, rows.runtime), protobuf_beside(path)
    return with_exact_dimensions(graph, protobuf) if protobuf else graph


def _score(
    bundle: StoredBundle,
    graphs: Sequence[PreparedGraph],
    resources: Resources,
    alone: bool,
    folder: Path,
) -> None:
    ranker = Ranker(bundle, resources.claim(), resources.memory)

    def table(prepared: PreparedGraph) -> ScoreTable:
        graph, collection = as_graph(prepared), prepared.file.collection
        if not alone:
            twin = prepared.search_history() if ranker.pairs_files else None
            return ranker.table(graph, collection, as_graph(twin) if twin else None)
        name = ranker.runtime_model(graph, collection)
        example, number = bundle.models[name].example(graph)
        builder = CostModelBuilder(ranker.networks(name, graph, collection), resources.memory)
        return ScoreTable({BLEND: builder.alone(example)}, number, graph.runtime, np.arange(0))

    write_tables(folder, map(table, graphs))


def _apply(step: CompressionStep, resources: Resources, folder: Path) -> None:
    (folder / WEIGHTS).write_bytes(step.apply(resources, checkpoint_beside(folder)))
