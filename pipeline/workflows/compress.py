"""`tpurank compress`: from a trained bundle to a small one, with a table of what that costs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from pipeline.compress.distillation import student_features
from pipeline.compress.measuring import costs
from pipeline.compress.steps import CompressionStep
from pipeline.data.dataset import SPLITS, open_dataset
from pipeline.data.inputs import read_graph
from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.data.tree import GraphFile
from pipeline.engine.runner import Runner
from pipeline.graph.graph import Graph
from pipeline.graph.metrics import competition_score, graph_score, kendall_tau, ranking_of
from pipeline.models.serialization import model_of
from pipeline.report.compression import COST_MODEL, TEACHER, reference_among, report_compression
from pipeline.scoring.prior import named_bundle
from pipeline.scoring.scored import ConfigScores
from pipeline.scoring.stored import StoredBundle, write_bundle
from pipeline.support.errors import InputError
from pipeline.support.progress import log
from pipeline.workflows.compress_tasks import scoring_tasks, step_task
from pipeline.workflows.config import CompressConfig
from pipeline.workflows.graphs import featurized, training_set, warn_if_simulated

_MEASURED_CONFIGS = 1000

ReadBy = Callable[[StoredBundle, Sequence[PreparedGraph]], list[PreparedGraph]]


def compress(runner: Runner, config: CompressConfig, out: Path) -> None:
    teacher, dataset = named_bundle(config.bundle), open_dataset(config.data.root)
    _check_chain(config, teacher)
    warn_if_simulated(dataset)
    files = [f for f in dataset.select(config.collections, SPLITS) if f.kind in teacher.networks]
    if not files:
        raise InputError(f"the bundle is for {' and '.join(teacher.networks)}; the data has none")
    prepare = partial(featurized, runner, config.ingest, teacher.prune, teacher.features)
    graphs = prepare(files)
    train = training_set(graphs, dataset, config, prepare)
    kinds = sorted({graph.file.kind for graph in train})
    if dropped := [
        kind for kind in ("layout", "tile") if kind in teacher.networks and kind not in kinds
    ]:
        log.warning(
            "there are no %s files, so the new bundle has no %s model", dropped[0], dropped[0]
        )

    teaching = config.compress.teaching
    unlabelled = [graph for graph in graphs if graph.file.split == "test" and teaching.unlabelled]
    alone = _follows_cost_model(config, teacher)
    drawn = [replace(graph, uniform=True) for graph in train if graph.file.kind == "layout"]
    sampled = _sampled([*train, *drawn, *unlabelled], teaching.configs)
    taught = runner.run(scoring_tasks(teacher, sampled, config.resources, alone=alone))
    read_by = _reader(runner, config, teacher, [graph.file for graph in [*graphs, *train]])
    models = _models(
        runner,
        config,
        teacher,
        {k: [each for each in taught if each.graphs[0].file.kind == k] for k in kinds},
        read_by,
    )
    final = list(models.values())[-1]
    simulated, seen = teacher.simulated or dataset.simulated, teacher.also_trained_on(train)
    write_bundle(out / "bundle", replace(final, simulated=simulated, trained_on=seen))

    rows = []
    for kind in kinds:
        held = [
            i for i in graphs if i.file.kind == kind and i.file.split == "valid" and i.learnable
        ]
        if not held:
            log.warning(
                "there are no labelled valid %s files, so the metric is of training graphs", kind
            )
        rows += _rows(
            runner, config, models, read_by, held or [i for i in train if i.file.kind == kind]
        )
    report_compression(
        out, rows, list(models)[-1], config.compress.tolerance, simulated=dataset.simulated
    )


def _follows_cost_model(config: CompressConfig, teacher: StoredBundle) -> bool:
    return config.compress.gives_independent_scores and not teacher.needs_history


def _check_chain(config: CompressConfig, teacher: StoredBundle) -> None:
    options = config.compress
    for networks in teacher.networks.values():
        model = model_of(networks[0])
        if options.chain[0] == "distill":
            model = {"name": "shared", "rounds": options.student.rounds}
        if model["name"] != "shared" and {"channels", "layers"} & set(options.chain):
            raise InputError(
                f"channels and layers can be pruned in model=shared only, and the bundle is of "
                f"model={model['name']}; begin compress.chain with distill"
            )
        if (wanted := options.weight_pruning.layers * options.chain.count("layers")) > model.get(
            "rounds", 0
        ):
            raise InputError(
                f"compress.weight_pruning.layers would drop {wanted} rounds of messages, but the "
                f"network has {model['rounds']}"
            )


def _reader(
    runner: Runner, config: CompressConfig, teacher: StoredBundle, files: Sequence[GraphFile]
) -> ReadBy:
    """Gives the teacher's graphs as a model reads them: a student may have other features."""
    own: dict[GraphFile, PreparedGraph] = {}

    def read_by(model: StoredBundle, graphs: Sequence[PreparedGraph]) -> list[PreparedGraph]:
        if model.features == teacher.features:
            return list(graphs)
        if not own:
            distinct = list(dict.fromkeys(files))
            found = featurized(runner, config.ingest, model.prune, model.features, distinct)
            own.update({graph.file: graph for graph in found})
        return [
            replace(own[graph.file], sample=graph.sample, uniform=graph.uniform) for graph in graphs
        ]

    return read_by


def _sampled(graphs: Sequence[PreparedGraph], configs: int) -> list[PreparedGraph]:
    return [
        replace(graph, sample=configs if graph.file.kind == "layout" else None) for graph in graphs
    ]


def _models(
    runner: Runner,
    config: CompressConfig,
    teacher: StoredBundle,
    taught: Mapping[Any, Sequence[ConfigScores]],
    read_by: ReadBy,
) -> dict[str, StoredBundle]:
    """The rows of the table. The last is the result."""
    options = config.compress
    current = replace(teacher, networks={k: teacher.networks[k][:1] for k in taught}, rerankers={})
    models = {TEACHER: teacher, COST_MODEL: teacher, "one of its networks": current}
    if not _follows_cost_model(config, teacher):
        del models[COST_MODEL]
    for done, method in enumerate(options.chain, start=1):
        start, variants = current.networks, {" + ".join(options.chain[:done]): options}
        if method == "distill":
            current = replace(current, features=student_features(teacher.features, options.student))
            taught = {
                kind: [replace(shard, graphs=read_by(current, shard.graphs)) for shard in shards]
                for kind, shards in taught.items()
            }
            if options.compare and options.teaching.teacher_weight:
                alone = replace(options, teaching=replace(options.teaching, teacher_weight=0))
                variants = {"student on labels alone": alone} | variants
        for name, each in variants.items():
            steps = [
                CompressionStep(method, each, config.train, config.seed, start[kind][0], shards)
                for kind, shards in taught.items()
            ]
            results = runner.run(step_task(step, config.resources) for step in steps)
            networks = {kind: [result] for kind, result in zip(taught, results, strict=True)}
            models[name] = current = replace(current, networks=networks)
    return models


def _rows(
    runner: Runner,
    config: CompressConfig,
    models: Mapping[str, StoredBundle],
    read_by: ReadBy,
    held: Sequence[PreparedGraph],
) -> list[dict[str, Any]]:
    """One per model, for graphs of one kind."""
    graphs, kind = _sampled(held, _MEASURED_CONFIGS), held[0].file.kind
    scores = {
        name: [
            each
            for shard in runner.run(
                scoring_tasks(
                    model, read_by(model, graphs), config.resources, alone=name == COST_MODEL
                )
            )
            for each in shard.scores()
        ]
        for name, model in models.items()
    }
    measures: dict[str, dict[str, Any]] = {name: {} for name in models}
    for place, graph in enumerate(graphs):
        loaded = graph.load()
        taught = ranking_of(
            scores[reference_among(models)][place][loaded.number], config.seed
        ).argsort()
        for name, listed in scores.items():
            ranking = ranking_of(listed[place][loaded.number], config.seed)
            measures[name][graph.file.id] = {
                "collection": graph.file.collection,
                "score": graph_score(kind, ranking, loaded.runtime),
                "agreement": kendall_tau(ranking, taught.astype(float)),
            }
    config.resources.claim()
    timed_on, timed = _graph_to_time(held)
    return [
        {"model": name, "kind": kind, "timed_on": timed_on, "timed_configs": len(timed.configs)}
        | costs(model, timed, config.memory_mb, alone=name == COST_MODEL)
        | {
            "score": competition_score(
                (g["collection"], g["score"]) for g in measures[name].values()
            )[0],
            "agreement": fmean(each["agreement"] for each in measures[name].values()),
            "graphs": measures[name],
        }
        for name, model in models.items()
    ]


def _graph_to_time(graphs: Sequence[PreparedGraph]) -> tuple[str, Graph]:
    """1,000 configs of the graph that has the most."""
    sizes = dict(sizes_of(graphs).select("id", "configs").iter_rows())
    file = max((graph.file for graph in graphs), key=lambda file: sizes[file.id])
    return file.id, read_graph(file.path).sampled(_MEASURED_CONFIGS)
