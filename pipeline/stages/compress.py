"""`tpurank compress`: from a trained bundle to a small one, with a table of what that costs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from pipeline.bundle import Contents, read_bundle, write_bundle
from pipeline.compress.distillation import student_features
from pipeline.compress.measuring import costs
from pipeline.errors import InputError
from pipeline.files import write_json
from pipeline.formats.dataset import SPLITS, open_dataset
from pipeline.formats.inputs import read_graph
from pipeline.graph.graph import Graph
from pipeline.metrics import competition_score, graph_score, kendall_tau, ranking_of
from pipeline.models.weights import from_bytes
from pipeline.progress import log, print_table
from pipeline.report import plots
from pipeline.report.page import Section, write_page
from pipeline.stages.config import CompressConfig
from pipeline.stages.featurize import Item, table_of
from pipeline.stages.predict import by_shard
from pipeline.stages.prepare import Preparer, warn_if_simulated
from pipeline.stages.runner import Runner
from pipeline.stages.teach import Judged, Step, plan_judging
from pipeline.stages.train import use_device

_TEACHER = "teacher"
_MEASURED_CONFIGS = 1000
_COLUMNS = {  # key: heading, format
    "model": ("model", ""),
    "kind": ("kind", ""),
    "bytes": ("bytes", ","),
    "parameters": ("parameters", ","),
    "network_ms": ("network ms", ".1f"),
    "whole_ms": ("whole ms", ".1f"),
    "network_mb": ("network MB", ".1f"),
    "whole_mb": ("whole MB", ".1f"),
    "score": ("metric", ".4f"),
    "agreement": ("agreement", ".3f"),
}


def compress(runner: Runner, config: CompressConfig) -> None:
    teacher, dataset = read_bundle(config.bundle), open_dataset(config.data.root)
    _check_chain(config, teacher)
    warn_if_simulated(dataset)
    files = [f for f in dataset.select(config.collections, SPLITS) if f.kind in teacher.networks]
    if not files:
        raise InputError(f"the bundle is for {' and '.join(teacher.networks)}; the data has none")
    preparer = Preparer(runner, config, teacher.prune, teacher.features)
    items = preparer.items(files)
    train = preparer.training_set(dataset, items)
    kinds = sorted({item.file.kind for item in train})
    if dropped := [
        kind for kind in ("layout", "tile") if kind in teacher.networks and kind not in kinds
    ]:
        log.warning(
            "there are no %s files, so the new bundle has no %s model", dropped[0], dropped[0]
        )

    teaching = config.compress.teaching
    unlabelled = [item for item in items if item.file.split == "test" and teaching.unlabelled]
    taught = _judged(runner, config, teacher, _sampled([*train, *unlabelled], teaching.configs))
    models = _models(
        runner,
        config,
        teacher,
        {k: [j for j in taught if j.items[0].file.kind == k] for k in kinds},
    )
    final = list(models.values())[-1]
    write_bundle(
        config.out / "bundle", replace(final, simulated=teacher.simulated or dataset.simulated)
    )
    log.info("compress: wrote %s", config.out / "bundle")

    rows = []
    for kind in kinds:
        held = [i for i in items if i.file.kind == kind and i.file.split == "valid" and i.learnable]
        if not held:
            log.warning(
                "there are no labelled valid %s files, so the metric is of training graphs", kind
            )
        rows += _rows(runner, config, models, held or [i for i in train if i.file.kind == kind])
    _report(config, rows, list(models)[-1], simulated=dataset.simulated)


def _check_chain(config: CompressConfig, teacher: Contents) -> None:
    options = config.compress
    for networks in teacher.networks.values():
        model = from_bytes(networks[0], torch.device("cpu")).blueprint.model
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


def _sampled(items: Sequence[Item], configs: int) -> list[Item]:
    return [replace(item, sample=configs if item.file.kind == "layout" else None) for item in items]


def _judged(
    runner: Runner, config: CompressConfig, model: Contents, items: Sequence[Item]
) -> list[Judged]:
    judged = []
    for shard in by_shard(items):
        file = shard[0].file
        networks = model.networks.get(file.collection) or model.networks[file.kind]
        judged.append(plan_judging(config, networks, model.rerankers.get(file.kind), shard))
    runner.run("compress (scores)", (each.task for each in judged))
    return judged


def _models(
    runner: Runner,
    config: CompressConfig,
    teacher: Contents,
    taught: Mapping[Any, Sequence[Judged]],
) -> dict[str, Contents]:
    """The rows of the table. The last is the result."""
    options = config.compress
    current = replace(teacher, networks={k: teacher.networks[k][:1] for k in taught}, rerankers={})
    models = {_TEACHER: teacher, "one of its networks": current}
    for done, method in enumerate(options.chain, start=1):
        variants = {" + ".join(options.chain[:done]): options}
        if method == "distill":
            current = replace(current, features=student_features(teacher.features, options.student))
            if options.compare and options.teaching.teacher_weight:
                alone = replace(options, teaching=replace(options.teaching, teacher_weight=0))
                variants = {"student on labels alone": alone} | variants
        steps = {
            name: {
                k: Step(config, each, method, current.networks[k][0], current.features, taught[k])
                for k in taught
            }
            for name, each in variants.items()
        }
        runner.run(
            f"compress ({method})", (s.task for by_kind in steps.values() for s in by_kind.values())
        )
        for name, by_kind in steps.items():
            current = replace(
                current, networks={kind: [step.result()] for kind, step in by_kind.items()}
            )
            models[name] = current
    return models


def _rows(
    runner: Runner, config: CompressConfig, models: Mapping[str, Contents], held: Sequence[Item]
) -> list[dict[str, Any]]:
    """One per model, for graphs of one kind."""
    items, kind = _sampled(held, _MEASURED_CONFIGS), held[0].file.kind
    judged = {name: _judged(runner, config, model, items) for name, model in models.items()}
    graphs: dict[str, dict[str, Any]] = {name: {} for name in models}
    for place, shard in enumerate(judged[_TEACHER]):
        for index, item in enumerate(shard.items):
            loaded = item.load()
            for name, listed in judged.items():
                ranking = ranking_of(listed[place].scores(index)[loaded.number], config.seed)
                taught = ranking_of(shard.scores(index)[loaded.number], config.seed).argsort()
                graphs[name][item.file.id] = {
                    "collection": item.file.collection,
                    "score": graph_score(kind, ranking, loaded.runtime),
                    "agreement": kendall_tau(ranking, taught.astype(float)),
                }
    use_device(config)
    timed_on, graph = _graph_to_time(held)
    return [
        {"model": name, "kind": kind, "timed_on": timed_on, "timed_configs": len(graph.configs)}
        | costs(model, graph, config.memory_mb)
        | {
            "score": competition_score(
                (g["collection"], g["score"]) for g in graphs[name].values()
            )[0],
            "agreement": fmean(each["agreement"] for each in graphs[name].values()),
            "graphs": graphs[name],
        }
        for name, model in models.items()
    ]


def _graph_to_time(items: Sequence[Item]) -> tuple[str, Graph]:
    """1,000 configs of the graph that has the most."""
    sizes = dict(table_of(items).select("id", "configs").iter_rows())
    file = max((item.file for item in items), key=lambda file: sizes[file.id])
    graph = read_graph(file.path)
    rows = np.random.default_rng(0).permutation(len(graph.configs))[:_MEASURED_CONFIGS]
    return file.id, replace(graph, configs=graph.configs.take(rows), runtime=graph.runtime[rows])


def _report(
    config: CompressConfig, rows: Sequence[dict[str, Any]], final: str, *, simulated: bool
) -> None:
    teachers, results = (
        [row for row in rows if row["model"] == name] for name in (_TEACHER, final)
    )
    lost = {
        new["kind"]: old["score"] - new["score"] for old, new in zip(teachers, results, strict=True)
    }
    graphs = {name: graph for row in results for name, graph in row["graphs"].items()}
    write_json(
        config.out / "compress.json",
        {"result": final, "lost": lost, "rows": rows, "graphs": graphs},
    )

    header = [heading for heading, _ in _COLUMNS.values()]
    cells = [[format(row[key], form) for key, (_, form) in _COLUMNS.items()] for row in rows]
    timed = " and ".join(
        f"{row['timed_configs']:,} configs of {row['timed_on']}" for row in results
    )
    text = (
        f"Time and peak memory are for scoring {timed}. Agreement is Kendall tau with the teacher."
    )
    print(text)
    print_table(header, cells)
    for kind, loss in lost.items():
        if loss > config.compress.tolerance:
            warning = (
                f"The {kind} model scores {loss:.3f} below its teacher, which is more than "
                f"compress.tolerance={config.compress.tolerance}."
            )
            log.warning("%s", warning)
            text += f" {warning}"
    section = Section(
        "Size, speed and accuracy", text, header, cells, plots.size_against_score(rows)
    )
    write_page(
        config.out / "report.html", f"tpurank compress: {final}", [section], simulated=simulated
    )
