"""The cached tasks of compression: a bundle's scores, and each step of a chain."""

from collections.abc import Sequence
from dataclasses import replace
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
from pipeline.formats.npz import read_outline
from pipeline.formats.protobuf import with_exact_dimensions
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.models.device import Resources, choose_device
from pipeline.models.registry import module_name
from pipeline.models.serialization import model_of
from pipeline.support.entry import Entry
from pipeline.tools.autotune.from_networks import CostModelBuilder
from pipeline.tools.compress.steps import CompressionStep
from pipeline.training.member import WEIGHTS


def scoring_tasks(
    bundle: StoredBundle, graphs: Sequence[PreparedGraph], resources: Resources, *, alone: bool
) -> list[Task[ScoredShard]]:
    """With `alone`, by the bundle's cost model, for which no config depends on the others."""

    def read(shard: Sequence[PreparedGraph], entry: Entry) -> ScoredShard:
        return ScoredShard(shard, entries={BLEND: entry})

    def task(shard: Sequence[PreparedGraph]) -> Task[ScoredShard]:
        file, twin = shard[0].file, shard[0].search_history()
        models = bundle.settings(file.kind)
        modules = [
            each
            for name, model in models.items()
            for each in [
                module_name(model),
                *feature_modules(bundle.models[name].features, file.kind),
            ]
        ]
        return Task(
            "compress (scores)",
            [bundle, alone, file.collection, twin and twin.key, [graph.key for graph in shard]],
            partial(_score, bundle, shard, resources, alone),
            partial(read, shard),
            modules=modules,
            at_once=resources.at_once,
        )

    return [task(shard) for shard in by_shard(graphs)]


def step_task(step: CompressionStep, resources: Resources) -> Task[bytes]:
    model = model_of(step.start) if isinstance(step.start, bytes) else step.start.model
    features = step.teacher[0].graphs[0].features
    return Task(
        f"compress ({step.method})",
        [step.key, choose_device(resources.device).type],
        partial(_apply, step, resources),
        lambda entry: (entry / WEIGHTS).read_bytes(),
        modules=[module_name(model), *feature_modules(features, step.kind)],
        at_once=resources.at_once,
    )


def as_graph(prepared: PreparedGraph) -> Graph:
    """The whole graph with those rows as its configs, so that any model can read it."""
    rows, path = prepared.measured(), prepared.file.path
    configs = replace(rows.example.configs.take(rows.number), counts=np.ones(len(rows.number), int))
    if isinstance(configs, LayoutConfigs):
        configs = replace(configs, nodes=rows.example.rows[configs.nodes])
    graph, protobuf = Graph(*read_outline(path), configs, rows.runtime), protobuf_beside(path)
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
