"""The cached work of compression: a bundle's scores, and each step of a chain of methods."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.bundle.contents import StoredBundle
from pipeline.bundle.ranker import Ranker
from pipeline.data.prepared import PreparedGraph, group_by_shard
from pipeline.data.tree import protobuf_beside
from pipeline.engine.cache import checkpoint_beside
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.ensemble.score_table import BLEND, ScoreTable
from pipeline.ensemble.scored_shard import ScoredShard
from pipeline.ensemble.stored_tables import StoredTables, TableRows, store_rows, store_scores
from pipeline.features.featurizer import feature_modules
from pipeline.formats.npz import read_with_configs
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
from pipeline.training.fitting import build_network, fit_network
from pipeline.training.losses import loss_modules
from pipeline.training.member import WEIGHTS
from pipeline.training.settings import TrainSettings

_FINE_TUNING_RATE = 0.25  # of the usual learning rate

# It trains a network in place, for a fraction of the usual number of steps.
Train = Callable[[StorableNetwork, float], object]
# A stored network, or for distillation the `model` section of a new one.
Start = bytes | dict[str, Any]


@dataclass(frozen=True)
class CompressionStep:
    method: Method
    settings: CompressSettings
    train: TrainSettings
    seed: int
    start: Start
    teacher: Sequence[ScoredShard]  # its scores of the training graphs

    @property
    def kind(self) -> Kind:
        return self.teacher[0].graphs[0].file.kind

    @property
    def key(self) -> object:
        settings = self.settings
        by_method = {
            "distill": settings.student,
            "kmeans": settings.clusters,
            "int8": None,
            "qat": None,
        }
        return {
            "method": [self.method, by_method.get(self.method, settings.weight_pruning)],
            "finetune": None if self.method == "distill" else settings.finetune,
            "training": [settings.teaching, self.train, self.seed],
            "start": self.start,
            "teacher": [shard.key for shard in self.teacher],
        }

    def apply(self, resources: Resources, checkpoint: Path) -> bytes:
        device = resources.claim()
        if isinstance(self.start, dict):
            student = build_network(self.start, self._training_graphs(), self.seed, device)
            self._train(resources, checkpoint, student, 1)
            return to_bytes(student)
        network = from_bytes(self.start, device)
        fine_tune = partial(self._train, resources, None)
        return to_bytes(apply_method(self.method, network, self.settings, fine_tune))

    @property
    def _uses_teacher(self) -> bool:
        return self.settings.teaching.teacher_weight > 0

    def _training_graphs(self) -> list[TrainingGraph]:
        graphs = []
        for shard in self.teacher:
            for index, graph in enumerate(shard.graphs):
                has_labels = graph.learnable and not graph.uniform
                if has_labels or self._uses_teacher:
                    load = partial(_load_supervised, shard, index, with_teacher=self._uses_teacher)
                    graphs.append(TrainingGraph(load))
        return graphs

    def _train(
        self,
        resources: Resources,
        checkpoint: Path | None,
        storable: StorableNetwork,
        fraction: float,
    ) -> None:
        graphs = self._training_graphs()
        settings = self.train
        if self.method != "distill":  # Muon would fill dropped connections in again
            settings = settings.with_recipes(optimizer="adamw")
            settings = settings.with_learning_rates_times(_FINE_TUNING_RATE)
        objective = None
        if self._uses_teacher:
            recipe = self.train.recipe(self.kind)
            objective = distillation.distillation_objective(recipe, self.settings.teaching)
        fit_network(
            storable.network,
            graphs,
            settings,
            resources,
            name=f"{self.kind} {self.method}",
            steps=math.ceil(fraction * self.train.steps_for(self.kind, len(graphs))),
            seed=self.seed,
            objective=objective,
            checkpoint=checkpoint,
        )


def _load_supervised(shard: ScoredShard, index: int, *, with_teacher: bool) -> Supervised:
    graph = shard.graphs[index].load()
    example = graph.example
    if shard.graphs[index].uniform:  # its labels are only fitted, and the teacher's are wanted
        example = replace(example, runtime=np.full_like(example.runtime, np.nan))
    if not with_teacher:
        return Supervised(example)
    scores = np.zeros(len(example.configs))
    scores[graph.number] = shard.read_table(index).by_row(BLEND)
    return Supervised(example, distillation.teacher_logits(example, scores))


def apply_method(
    method: Method, storable: StorableNetwork, settings: CompressSettings, train: Train
) -> StorableNetwork:
    """Apply any method but `distill`, which starts from no network."""

    def fine_tune(subject: StorableNetwork, fraction: float) -> None:
        with weight_pruning.keep_zeros(subject.network):
            train(subject, settings.finetune * fraction)

    if method == "kmeans":
        return quantisation.share_weights(storable, settings.clusters)
    if method in ("int8", "qat"):
        with quantisation.simulate_int8(storable.network):
            if method == "qat":
                fine_tune(storable, 1)
        return replace(storable, storage="int8")

    pruning = settings.weight_pruning
    original = storable.spec.model
    for iteration in range(1, pruning.iterations + 1):
        progress = iteration / pruning.iterations
        if method == "connections":
            dropped = 1 - (1 - pruning.connections) ** progress
            storable = weight_pruning.drop_connections(storable, dropped)
        elif method == "channels":
            width = math.ceil(round(original["width"] * (1 - pruning.channels * progress), 6))
            storable = weight_pruning.keep_channels(storable, width)
        else:
            rounds = original["rounds"] - math.ceil(pruning.layers * progress)
            storable = weight_pruning.keep_rounds(storable, rounds)
        fine_tune(storable, 1 / pruning.iterations)
    return replace(storable, storage="float32")


def step_task(step: CompressionStep, resources: Resources) -> Task[bytes]:
    model = model_of(step.start) if isinstance(step.start, bytes) else step.start
    features = step.teacher[0].graphs[0].features
    return Task(
        f"compress ({step.method})",
        inputs=[step.key, resources.device_type, resources.memory],
        build=partial(_write_network, step, resources),
        read=lambda entry: (entry / WEIGHTS).read_bytes(),
        modules=[
            module_name(model),
            *feature_modules(features, step.kind),
            *loss_modules(step.train.recipe(step.kind)),
        ],
        demand=resources.demand,
    )


def _write_network(step: CompressionStep, resources: Resources, folder: Path) -> None:
    (folder / WEIGHTS).write_bytes(step.apply(resources, checkpoint_beside(folder)))


def score_with_bundle(
    runner: Runner,
    bundle: StoredBundle,
    graphs: Sequence[PreparedGraph],
    resources: Resources,
    *,
    as_cost_model: bool,
) -> list[ScoredShard]:
    """Score the graphs. Under the bundle's cost model, no config's score depends on the others."""

    def make_task(shard: Sequence[PreparedGraph]) -> Task[ScoredShard]:
        file = shard[0].file
        searched = shard[0].search_history()
        modules = []
        for name, model in bundle.settings(file.kind).items():
            modules += [
                module_name(model),
                *feature_modules(bundle.models[name].features, file.kind),
            ]
        return Task(
            "compress (scores)",
            inputs={
                "bundle": [bundle, as_cost_model],
                "collection": file.collection,
                "searched": searched.key if searched else None,
                "graphs": [graph.key for graph in shard],
            },
            build=partial(_write_scores, bundle, shard, resources, as_cost_model),
            read=lambda entry: ScoredShard(shard, entries={BLEND: StoredTables(entry, entry)}),
            modules=modules,
            demand=resources.demand,
        )

    return runner.run(make_task(shard) for shard in group_by_shard(graphs))


def _write_scores(
    bundle: StoredBundle,
    graphs: Sequence[PreparedGraph],
    resources: Resources,
    as_cost_model: bool,
    folder: Path,
) -> None:
    ranker = Ranker(bundle, resources.claim(), resources.memory)

    def score(prepared: PreparedGraph) -> ScoreTable:
        graph = read_whole_graph(prepared)
        collection = prepared.file.collection
        if not as_cost_model:
            searched = prepared.search_history() if ranker.pairs_files else None
            return ranker.score(graph, collection, read_whole_graph(searched) if searched else None)
        name = ranker.runtime_model(graph, collection)
        example, number = bundle.models[name].example(graph)
        builder = CostModelBuilder(ranker.networks(name, graph, collection), resources.memory)
        return ScoreTable(
            {BLEND: builder.score_without_history(example)}, number, graph.runtime, np.arange(0)
        )

    tables = [score(graph) for graph in graphs]
    store_rows(folder, (TableRows(table.number, table.runtime, table.config) for table in tables))
    store_scores(folder, tables)


def read_whole_graph(prepared: PreparedGraph) -> Graph:
    """Return the unpruned graph with the chosen rows as its configs, for any model to read."""
    rows = prepared.load_unmasked()
    configs = replace(rows.example.configs.take(rows.number), counts=np.ones(len(rows.number), int))
    if isinstance(configs, LayoutConfigs):
        configs = replace(configs, nodes=rows.example.rows[configs.nodes])
    graph = read_with_configs(prepared.file.path, configs, rows.runtime)
    protobuf = protobuf_beside(prepared.file.path)
    return with_exact_dimensions(graph, protobuf) if protobuf else graph
