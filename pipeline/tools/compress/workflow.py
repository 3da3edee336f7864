"""`tpurank compress`: from a trained bundle to a small one, with a table of what that costs.

The result has one network per kind. A student learns from the teacher's whole ensemble, and the
other methods shrink one network of one of its models.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from pipeline.bundle.contents import (
    StoredBundle,
    StoredModel,
    extend_training_record,
    select_recorded,
)
from pipeline.bundle.folder import write_bundle
from pipeline.bundle.migration.model import needs_history, to_trainable
from pipeline.bundle.prior import open_bundle, read_default_inputs
from pipeline.data.dataset import SPLITS, open_dataset
from pipeline.data.prepared import PreparedGraph, read_sizes
from pipeline.engine.run_folder import Draft
from pipeline.engine.runner import Runner
from pipeline.ensemble.score_table import BLEND, FIRST_MODEL
from pipeline.ensemble.scored_shard import ScoredShard
from pipeline.formats.job import TRAINED_ON_IT, read_job
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import competition_score, graph_score, kendall_tau
from pipeline.models.gnn.settings import find_default_model, make_student_settings
from pipeline.models.registry import find_model
from pipeline.support.errors import InputError
from pipeline.support.progress import log
from pipeline.support.settings import settings
from pipeline.tools.compress import report
from pipeline.tools.compress.distillation import student_features
from pipeline.tools.compress.report import COST_MODEL, TEACHER
from pipeline.tools.compress.settings import CompressSettings, Method
from pipeline.tools.compress.steps import (
    CompressionStep,
    Start,
    read_whole_graph,
    score_with_bundle,
    step_task,
)
from pipeline.workflows.config import CommonConfig, Folder
from pipeline.workflows.graphs import GraphPreparer, select_training_graphs, warn_if_simulated

_MEASURED_CONFIGS = 1000


@settings
class CompressConfig(CommonConfig):
    bundle: Folder
    compress: CompressSettings

    def __post_init__(self) -> None:
        self.require_apart_from(self.bundle, "the teacher")


def compress(runner: Runner, config: CompressConfig, draft: Draft) -> None:
    out = draft.folder
    teacher = open_bundle(config.bundle)
    dataset = open_dataset(config.data.root)
    warn_if_simulated(dataset)
    files = [f for f in dataset.select(config.collections, SPLITS) if f.kind in teacher.kinds]
    if not files:
        raise InputError(f"the bundle is for {' and '.join(teacher.kinds)}; the data has none")
    config = replace(config, compress=_distil_first_if_needed(config.compress, teacher))
    start = _choose_start(config.compress, teacher, {file.kind for file in files})

    preparer = GraphPreparer(runner, config.ingest, {FIRST_MODEL: (start.prune, start.features)})
    graphs = preparer.prepare(files)
    training = select_training_graphs(graphs, dataset, config, preparer)
    kinds = sorted({graph.file.kind for graph in training})
    for kind in set(teacher.kinds) - set(kinds):
        log.warning("there are no %s files, so the new bundle has no %s model", kind, kind)

    shards = _score_with_teacher(runner, config, teacher, graphs, training)
    teacher_scores = {k: [s for s in shards if s.graphs[0].file.kind == k] for k in kinds}
    bundles = _run_chain(runner, config, teacher, start, teacher_scores)
    final_name = list(bundles)[-1]
    final = replace(
        bundles[final_name],
        simulated=teacher.simulated or dataset.simulated,
        trained_on=extend_training_record(teacher.trained_on, training),
    )
    write_bundle(out / "bundle", final)

    rows = []
    measured = []
    for kind in kinds:
        valid = [
            g for g in graphs if g.file.kind == kind and g.file.split == "valid" and g.learnable
        ]
        if not valid:
            log.warning("no valid %s file has labels, so the metric is of training graphs", kind)
        targets = valid or [graph for graph in training if graph.file.kind == kind]
        rows += _measure_bundles(runner, config, bundles, targets)
        measured += targets
    was_trained_on = _includes_seen_graphs(measured, training, final.trained_on or ())
    caveats = {
        "simulated": final.simulated,
        "trained_on_valid": was_trained_on or _run_trained_on_valid(config.bundle),
    }
    result = report.write_result(out, rows, final_name, caveats)
    draft.publish()
    report.show_result(out, result, config.compress.tolerance)


def _includes_seen_graphs(
    graphs: Sequence[PreparedGraph], training: Sequence[PreparedGraph], record: Sequence[str]
) -> bool:
    """Kernels recur in many models, so only a layout graph's hash shows that it was seen."""
    layouts = [graph for graph in graphs if graph.file.kind == "layout"]
    shared_files = {graph.file for graph in graphs} & {graph.file for graph in training}
    return bool(shared_files or select_recorded(record, layouts))


def _run_trained_on_valid(bundle: Path) -> bool:
    """Read that from the results of the run that made the bundle, if those lie beside it."""
    run = bundle.parent if bundle.name == "bundle" else bundle
    return TRAINED_ON_IT in read_job(run).caveats


def _distil_first_if_needed(settings: CompressSettings, teacher: StoredBundle) -> CompressSettings:
    can_shrink = any(isinstance(model, StoredModel) for model in teacher.models.values())
    if can_shrink or settings.chain[0] == "distill":
        return settings
    log.warning("the teacher's networks are of an older design, so a student replaces them")
    return replace(settings, chain=["distill", *settings.chain])


def _choose_start(
    settings: CompressSettings, teacher: StoredBundle, kinds: set[Kind]
) -> StoredModel:
    """Return the model whose pruning and features the result will have.

    A chain without distillation also starts from that model's networks.
    """
    if settings.chain[0] == "distill":
        _check_rounds(settings, settings.student.rounds)
        pruning, features = read_default_inputs()
        sections = teacher.settings(min(kinds))
        for name, section in sections.items():
            trainable = to_trainable(teacher.models[name])
            if trainable and section == find_default_model(sections.values()):
                pruning = trainable.prune
                features = trainable.features
        return StoredModel(pruning, student_features(features, settings.student), {})

    resizes = bool({"channels", "layers"} & set(settings.chain))
    for name, model in teacher.models.items():
        if not isinstance(model, StoredModel) or not kinds <= model.networks.keys():
            continue
        sections = {kind: teacher.settings(kind)[name] for kind in kinds}
        declared = find_model(sections[min(kinds)])
        if declared.has_weights and (declared.resizable or not resizes):
            _check_rounds(settings, min(section.get("rounds", 0) for section in sections.values()))
            if len(teacher.models) > 1:
                log.info('compress: the chain starts from one network of the model "%s"', name)
            return model
    needs = "only a network has weights to shrink"
    if resizes:
        needs = "channels and layers can be pruned in model=shared only"
    raise InputError(
        f"{needs}, and the bundle has no such model; begin compress.chain with distill"
    )


def _check_rounds(settings: CompressSettings, rounds: int) -> None:
    dropped = settings.weight_pruning.layers * settings.chain.count("layers")
    if dropped > rounds:
        raise InputError(
            f"compress.weight_pruning.layers would drop {dropped} rounds of messages, but the "
            f"network has {rounds}"
        )


def _follows_cost_model(settings: CompressSettings, teacher: StoredBundle) -> bool:
    return settings.gives_independent_scores and not needs_history(teacher.models[FIRST_MODEL])


def _score_with_teacher(
    runner: Runner,
    config: CompressConfig,
    teacher: StoredBundle,
    graphs: Sequence[PreparedGraph],
    training: Sequence[PreparedGraph],
) -> list[ScoredShard]:
    """The teacher ranks the training graphs, uniform draws for them, and the test graphs."""
    teaching = config.compress.teaching
    drawn = [replace(graph, uniform=True) for graph in training if graph.file.kind == "layout"]
    unlabelled = [graph for graph in graphs if graph.file.split == "test" and teaching.unlabelled]
    sampled = _sample_configs([*training, *drawn, *unlabelled], teaching.configs)
    as_cost_model = _follows_cost_model(config.compress, teacher)
    return score_with_bundle(
        runner, teacher, sampled, config.resources, as_cost_model=as_cost_model
    )


def _sample_configs(graphs: Sequence[PreparedGraph], configs: int) -> list[PreparedGraph]:
    return [
        replace(graph, sample=configs if graph.file.kind == "layout" else None) for graph in graphs
    ]


def _run_chain(
    runner: Runner,
    config: CompressConfig,
    teacher: StoredBundle,
    start: StoredModel,
    teacher_scores: Mapping[Kind, Sequence[ScoredShard]],
) -> dict[str, StoredBundle]:
    """Return a bundle for each row of the table, by that row's name. The last one is the result."""
    settings = config.compress

    def bundle_of(networks: Mapping[str, bytes]) -> StoredBundle:
        model = replace(start, networks={kind: [network] for kind, network in networks.items()})
        return replace(teacher, models={FIRST_MODEL: model}, rerankers={}, blends={})

    def run_step(
        method: Method, step_settings: CompressSettings, starts: Mapping[str, Start]
    ) -> dict[str, bytes]:
        tasks = {}
        for kind, shards in teacher_scores.items():
            step = CompressionStep(
                method, step_settings, config.train, config.seed, starts[kind], shards
            )
            tasks[str(kind)] = step_task(step, config.resources)
        return runner.run_by_key(tasks)

    bundles = {TEACHER: teacher}
    if _follows_cost_model(settings, teacher):
        bundles[COST_MODEL] = teacher
    current: Mapping[str, Start]
    if settings.chain[0] == "distill":
        current = {kind: _student_section(settings, teacher, kind) for kind in teacher_scores}
    else:
        current = {str(kind): start.networks[kind][0] for kind in teacher_scores}
        bundles["one of its networks"] = bundle_of(current)

    for length, method in enumerate(settings.chain, start=1):
        if method == "distill" and settings.compare and settings.teaching.teacher_weight:
            untaught = replace(settings, teaching=replace(settings.teaching, teacher_weight=0))
            bundles["student on labels alone"] = bundle_of(run_step(method, untaught, current))
        current = run_step(method, settings, current)
        bundles[" + ".join(settings.chain[:length])] = bundle_of(current)
    return bundles


def _student_section(settings: CompressSettings, teacher: StoredBundle, kind: Kind) -> Start:
    student = settings.student
    teachers = teacher.settings(kind).values()
    return make_student_settings(
        teachers, student.width, student.rounds, attention=not student.independent
    )


def _measure_bundles(
    runner: Runner,
    config: CompressConfig,
    bundles: Mapping[str, StoredBundle],
    targets: Sequence[PreparedGraph],
) -> list[dict[str, Any]]:
    """Return the table's row for each bundle, on graphs of one kind."""
    graphs = _sample_configs(targets, _MEASURED_CONFIGS)
    kind = graphs[0].file.kind
    tables = {}  # by bundle and graph
    for name, bundle in bundles.items():
        as_cost_model = name == COST_MODEL
        shards = score_with_bundle(
            runner, bundle, graphs, config.resources, as_cost_model=as_cost_model
        )
        tables[name] = {g.file: table for shard in shards for g, table in shard.read_tables()}
    reference = tables[report.find_reference(bundles)]

    replace(config.resources, device="cpu").claim()  # the timing is on this machine's CPU
    sizes = dict(read_sizes(graphs).select("id", "configs").iter_rows())
    largest = max(graphs, key=lambda graph: sizes[graph.file.id])
    timed = read_whole_graph(largest).sample_configs(_MEASURED_CONFIGS)

    rows = []
    for name, bundle in bundles.items():
        measures: dict[str, dict[str, Any]] = {}
        for file, table in tables[name].items():
            ranking = table.ranking(BLEND, kind, config.seed)
            reference_ranks = reference[file].ranking(BLEND, kind, config.seed).argsort()
            measures[file.id] = {
                "collection": file.collection,
                "score": graph_score(kind, ranking, table.runtime),
                "agreement": kendall_tau(ranking, reference_ranks.astype(float)),
            }
        score, _ = competition_score((g["collection"], g["score"]) for g in measures.values())
        row = {
            "model": name,
            "kind": kind,
            "timed_on": largest.file.id,
            "timed_configs": len(timed.configs),
            **report.measure_costs(bundle, timed, config.memory_mb, alone=name == COST_MODEL),
            "score": score,
            "agreement": fmean(graph["agreement"] for graph in measures.values()),
            "graphs": measures,
        }
        rows.append(row)
    return rows
