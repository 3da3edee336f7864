"""`tpurank compress`: from a trained bundle to a small one, with a table of what that costs.

The result has one network per kind. A student learns from the teacher's whole ensemble, and the
other methods shrink one network of one of its models.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from pipeline.bundle.contents import StoredBundle, StoredModel, also_trained_on
from pipeline.bundle.folder import write_bundle
from pipeline.bundle.prior import default_inputs, named_bundle
from pipeline.data.dataset import SPLITS, open_dataset
from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.data.tree import GraphFile
from pipeline.engine.runner import Runner
from pipeline.ensemble.result import ScoredShard
from pipeline.ensemble.score_table import BLEND, FIRST
from pipeline.formats.job import TRAINED_ON_IT, read_job
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import competition_score, graph_score, kendall_tau, ranking_of
from pipeline.models.gnn.settings import default_among, student_of
from pipeline.models.registry import declared
from pipeline.support.errors import InputError
from pipeline.support.progress import log
from pipeline.support.settings import settings
from pipeline.tools.compress import report
from pipeline.tools.compress.distillation import student_features
from pipeline.tools.compress.report import COST_MODEL, TEACHER
from pipeline.tools.compress.settings import CompressSettings
from pipeline.tools.compress.steps import CompressionStep, as_graph, scoring_tasks, step_task
from pipeline.training.fitting import NewNetwork
from pipeline.workflows.config import CommonConfig, Folder
from pipeline.workflows.graphs import featurized, training_set, warn_if_simulated

_MEASURED_CONFIGS = 1000


@settings
class CompressConfig(CommonConfig):
    bundle: Folder
    compress: CompressSettings

    def __post_init__(self) -> None:
        self.require_apart_from(self.bundle, "the teacher")


def compress(runner: Runner, config: CompressConfig, out: Path) -> None:
    teacher, dataset = named_bundle(config.bundle), open_dataset(config.data.root)
    warn_if_simulated(dataset)
    files = [f for f in dataset.select(config.collections, SPLITS) if f.kind in teacher.kinds]
    if not files:
        raise InputError(f"the bundle is for {' and '.join(teacher.kinds)}; the data has none")
    options, start = _starting_point(config.compress, teacher, {file.kind for file in files})
    config = replace(config, compress=options)

    def prepare(some: Sequence[GraphFile]) -> list[PreparedGraph]:
        return featurized(runner, config.ingest, [(start.prune, start.features)], some)[0]

    graphs = prepare(files)
    train = training_set(graphs, dataset, config, prepare)
    kinds = sorted({graph.file.kind for graph in train})
    for kind in set(teacher.kinds) - set(kinds):
        log.warning("there are no %s files, so the new bundle has no %s model", kind, kind)

    unlabelled = [g for g in graphs if g.file.split == "test" and options.teaching.unlabelled]
    drawn = [replace(graph, uniform=True) for graph in train if graph.file.kind == "layout"]
    sampled = _sampled([*train, *drawn, *unlabelled], options.teaching.configs)
    alone = _follows_cost_model(options, teacher)
    taught = runner.run(scoring_tasks(teacher, sampled, config.resources, alone=alone))
    by_kind = {k: [each for each in taught if each.graphs[0].file.kind == k] for k in kinds}
    models = _models(runner, config, teacher, start, by_kind)
    simulated = teacher.simulated or dataset.simulated
    seen = also_trained_on(teacher.trained_on, train)
    final = replace(list(models.values())[-1], simulated=simulated, trained_on=seen)
    write_bundle(out / "bundle", final)

    rows, measured_on = [], []
    for kind in kinds:
        own = [graph for graph in graphs if graph.file.kind == kind]
        held = [graph for graph in own if graph.file.split == "valid" and graph.learnable]
        if not held:
            log.warning("no valid %s file has labels, so the metric is of training graphs", kind)
        measured_on += (held := held or [graph for graph in train if graph.file.kind == kind])
        rows += _rows(runner, config, models, held)
    # Kernels recur in many models, so only a layout graph's fingerprint shows that it was seen.
    layouts = {graph.fingerprint for graph in measured_on if graph.file.kind == "layout"}
    taught_layouts = layouts.intersection(seen or ())
    is_seen = bool(taught_layouts or {g.file for g in measured_on} & {g.file for g in train})
    is_seen |= _trained_on_valid(config.bundle)
    caveats = {"simulated": simulated, "trained_on_valid": is_seen}
    report.write(out, rows, list(models)[-1], options.tolerance, caveats)


def _trained_on_valid(bundle: Path) -> bool:
    """By the results of the run that made it, if those lie beside it."""
    run = bundle.parent if bundle.name == "bundle" else bundle
    return TRAINED_ON_IT in read_job(run).caveats


def _starting_point(
    options: CompressSettings, teacher: StoredBundle, kinds: set[Kind]
) -> tuple[CompressSettings, StoredModel]:
    """The chain to run, and the model whose pruning and features the result will have.

    A chain without distillation also starts from that model's networks.
    """
    current = {name: m for name, m in teacher.models.items() if isinstance(m, StoredModel)}
    if options.chain[0] != "distill" and not current:
        log.warning("the teacher's networks are of an older design, so a student replaces them")
        options = replace(options, chain=["distill", *options.chain])
    if options.chain[0] == "distill":
        _check_rounds(options, options.student.rounds)
        sections, pruning, features = teacher.settings(min(kinds)), *default_inputs()
        for name, section in sections.items():
            model = teacher.models[name].trainable()
            if model and section == default_among(sections.values()):
                pruning, features = model.prune, model.features
        return options, StoredModel(pruning, student_features(features, options.student), {})
    resizes = bool({"channels", "layers"} & set(options.chain))
    for name, model in current.items():
        found = [teacher.settings(kind).get(name) for kind in kinds]
        about = [each and declared(each) for each in found]
        if all(each and each.has_weights and (each.resizable or not resizes) for each in about):
            _check_rounds(options, min(each.get("rounds", 0) for each in found if each))
            if len(teacher.models) > 1:
                log.info('compress: the chain starts from one network of the model "%s"', name)
            return options, model
    needs = "channels and layers can be pruned in model=shared only"
    raise InputError(
        f"{needs if resizes else 'only a network has weights to shrink'}, and the bundle has no "
        "such model; begin compress.chain with distill"
    )


def _check_rounds(options: CompressSettings, rounds: int) -> None:
    if (wanted := options.weight_pruning.layers * options.chain.count("layers")) > rounds:
        raise InputError(
            f"compress.weight_pruning.layers would drop {wanted} rounds of messages, but the "
            f"network has {rounds}"
        )


def _follows_cost_model(options: CompressSettings, teacher: StoredBundle) -> bool:
    return options.gives_independent_scores and not teacher.models[FIRST].needs_history


def _sampled(graphs: Sequence[PreparedGraph], configs: int) -> list[PreparedGraph]:
    return [
        replace(graph, sample=configs if graph.file.kind == "layout" else None) for graph in graphs
    ]


def _models(
    runner: Runner,
    config: CompressConfig,
    teacher: StoredBundle,
    start: StoredModel,
    taught: Mapping[Kind, Sequence[ScoredShard]],
) -> dict[str, StoredBundle]:
    """The rows of the table. The last is the result."""
    options, student = config.compress, config.compress.student

    def bundle_of(model: StoredModel) -> StoredBundle:
        return replace(teacher, models={FIRST: model}, rerankers={}, blends={})

    models = {TEACHER: teacher}
    if _follows_cost_model(options, teacher):
        models[COST_MODEL] = teacher
    current: dict[str, bytes | NewNetwork] = {}
    if options.chain[0] == "distill":
        for kind in taught:
            sections, attends = teacher.settings(kind).values(), not student.independent
            section = student_of(sections, student.width, student.rounds, attention=attends)
            current[kind] = NewNetwork(section)
    else:
        one = replace(start, networks={kind: start.networks[kind][:1] for kind in taught})
        models["one of its networks"] = bundle_of(one)
        current |= {kind: networks[0] for kind, networks in one.networks.items()}
    for done, method in enumerate(options.chain, start=1):
        variants = {" + ".join(options.chain[:done]): options}
        if method == "distill" and options.compare and options.teaching.teacher_weight:
            alone = replace(options, teaching=replace(options.teaching, teacher_weight=0))
            variants = {"student on labels alone": alone} | variants
        for name, each in variants.items():
            steps = [
                CompressionStep(method, each, config.train, config.seed, current[kind], shards)
                for kind, shards in taught.items()
            ]
            results = runner.run(step_task(step, config.resources) for step in steps)
            networks = {str(kind): [result] for kind, result in zip(taught, results, strict=True)}
            models[name] = bundle_of(replace(start, networks=networks))
        current = {kind: each[0] for kind, each in networks.items()}
    return models


def _rows(
    runner: Runner,
    config: CompressConfig,
    models: Mapping[str, StoredBundle],
    held: Sequence[PreparedGraph],
) -> list[dict[str, Any]]:
    """One per model, for graphs of one kind."""
    graphs, kind, rankings = _sampled(held, _MEASURED_CONFIGS), held[0].file.kind, {}
    for name, model in models.items():
        tasks = scoring_tasks(model, graphs, config.resources, alone=name == COST_MODEL)
        tables = [table for shard in runner.run(tasks) for _, table in shard.tables()]
        rankings[name] = [ranking_of(table.by_row(BLEND), config.seed) for table in tables]
    taught = [each.argsort().astype(float) for each in rankings[report.reference_among(models)]]
    replace(config.resources, device="cpu").claim()  # the timing is on this machine's CPU
    sizes = dict(sizes_of(graphs).select("id", "configs").iter_rows())
    largest = max(graphs, key=lambda graph: sizes[graph.file.id])
    timed, rows = as_graph(largest).sampled(_MEASURED_CONFIGS), []
    for name, model in models.items():
        measures: dict[str, dict[str, Any]] = {
            graph.file.id: {
                "collection": graph.file.collection,
                "score": graph_score(kind, ranking, table.runtime),
                "agreement": kendall_tau(ranking, places),
            }
            for graph, table, ranking, places in zip(
                graphs, tables, rankings[name], taught, strict=True
            )
        }
        score, _ = competition_score((g["collection"], g["score"]) for g in measures.values())
        rows.append(
            {"model": name, "kind": kind, "timed_on": largest.file.id}
            | {"timed_configs": len(timed.configs)}
            | report.costs(model, timed, config.memory_mb, alone=name == COST_MODEL)
            | {"score": score, "agreement": fmean(g["agreement"] for g in measures.values())}
            | {"graphs": measures}
        )
    return rows
