"""Pruned graphs become examples, in which duplicate configs are merged and counted."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipeline.data import labels
from pipeline.data.input_warnings import find_graph_warnings, find_runtime_warnings
from pipeline.data.prepared import EFFECTS, MERGED, MOMENTS, SIZES, MergedGraph, PreparedGraph
from pipeline.data.shards import PRUNED, Shard
from pipeline.data.tree import GraphFile, protobuf_beside
from pipeline.engine.cache import stamp
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.features.example import Example
from pipeline.features.featurizer import feature_key, feature_modules, featurize
from pipeline.features.moments import compute_moments
from pipeline.features.settings import FeatureSettings
from pipeline.formats.parquet import scan_table, write_table
from pipeline.formats.protobuf import with_exact_dimensions
from pipeline.formats.records import read_record, write_records
from pipeline.graph.graph import Graph
from pipeline.graph.identity import hash_structure
from pipeline.graph.prune import Pruned
from pipeline.support.entry import Entry
from pipeline.support.files import read_json, write_json

_NULLABLE_COLUMNS = {
    "spread": pl.Float64,
    "ceiling": pl.Float64,
    "agreement": pl.Float64,
    "repeats_normaliser": pl.Boolean,
}
_WARNINGS = "warnings.json"


def featurize_graphs(
    runner: Runner, shards: Sequence[Shard], settings: FeatureSettings
) -> list[PreparedGraph]:
    by_shard = runner.run(_featurize_task(shard, settings) for shard in shards)
    return [graph for graphs in by_shard for graph in graphs]


def _featurize_task(shard: Shard, settings: FeatureSettings) -> Task[list[PreparedGraph]]:
    kind = shard.files[0].kind
    protobuf = protobuf_beside(shard.files[0].path) if settings.protobuf else None
    modules = list(feature_modules(settings, kind))
    if kind == "layout":
        modules.append("scipy.stats")
    return Task(
        "featurize",
        inputs={
            "graphs": [shard.entry, shard.pruned],
            "files": [(file.id, file.split) for file in shard.files],
            "settings": feature_key(settings, kind),
            "protobuf": stamp(protobuf) if protobuf else None,
        },
        build=partial(_write_examples, shard, protobuf, settings),
        read=partial(_read_graphs, shard.files, settings),
        modules=modules,
    )


def _write_examples(
    shard: Shard, protobuf: Path | None, settings: FeatureSettings, folder: Path
) -> None:
    descriptions = []
    moments = []
    warnings = []

    def featurize_one_by_one() -> Iterator[MergedGraph]:
        assert shard.pruned
        for index, (file, graph) in enumerate(zip(shard.files, shard.graphs(), strict=True)):
            if protobuf:
                graph = with_exact_dimensions(graph, protobuf)
            pruned = read_record(Pruned, shard.pruned / PRUNED, index)
            example, number = featurize(graph, pruned, settings).merge_duplicates()
            description = _describe(file, graph, example)
            if file.kind == "layout" and description["learnable"]:  # its shard has no other graph
                effects = labels.fit_graph_effects(example)
                write_records(folder / EFFECTS, [effects])
                description["ceiling"] = labels.additive_tau(
                    effects, example, number, graph.runtime
                )
                description["agreement"] = labels.estimate_agreement(number, graph.runtime)
            if file.kind == "tile":
                description["repeats_normaliser"] = labels.repeats_the_normaliser(
                    number, graph.runtime
                )
            descriptions.append(description)
            warnings.append(find_graph_warnings(graph) | find_runtime_warnings(graph.runtime))
            moments.append(
                compute_moments(example if settings.operand_slots else example.as_model_reads()[0])
            )
            yield MergedGraph(example, number, graph.runtime)

    write_records(folder / MERGED, featurize_one_by_one())
    write_records(folder / MOMENTS, moments)
    write_json(folder / _WARNINGS, warnings)
    # Later stages compute columns by these settings, and so their keys must follow them.
    write_json(folder / "settings.json", feature_key(settings, shard.files[0].kind))
    write_table(folder / SIZES, pl.DataFrame(descriptions, schema_overrides=_NULLABLE_COLUMNS))


def _describe(file: GraphFile, graph: Graph, example: Example) -> dict[str, Any]:
    """Return the graph's row of `graphs.parquet`."""
    measured = example.runtime[~np.isnan(example.runtime)]
    fingerprint = graph.fingerprint()
    structure = hash_structure(graph)
    return {
        "id": file.id,
        "collection": file.collection,
        "split": file.split,
        "nodes": len(graph.opcode),
        "kept_nodes": len(example.opcode),
        "configs": len(graph.configs),
        "distinct_configs": len(example.configs),
        "labelled": graph.labelled,
        "learnable": bool(len(measured) and measured.min() < measured.max()),
        "exact": graph.exact is not None,
        "fingerprint": fingerprint,
        "content": _hash_with_runtimes(fingerprint, graph),
        "structure": structure,
        "measured_structure": _hash_with_runtimes(structure, graph),
        "spread": float(np.divide(*np.quantile(measured, [0.99, 0.01]))) if len(measured) else None,
        "ceiling": None,
        "agreement": None,
        "repeats_normaliser": None,
    }


def _hash_with_runtimes(graph_hash: str, graph: Graph) -> str:
    """The hash is the same whatever the order of the configs."""
    described = graph_hash.encode() + np.sort(graph.runtime).tobytes()
    return hashlib.sha256(described).hexdigest()[:12]


def _read_graphs(
    files: Sequence[GraphFile], settings: FeatureSettings, entry: Entry
) -> list[PreparedGraph]:
    warnings = read_json(entry / _WARNINGS)
    graphs = []
    for index, row in enumerate(scan_table(entry / SIZES).collect().to_dicts()):
        graph = PreparedGraph(
            file=files[index],
            entry=entry,
            index=index,
            features=settings,
            labelled=row["labelled"],
            learnable=row["learnable"],
            additive_tau=row["ceiling"],
            fingerprint=row["fingerprint"],
            content=row["content"],
            structure=row["structure"],
            measured_structure=row["measured_structure"],
            warnings=tuple(warnings[index].items()),
        )
        if row["ceiling"] is not None:
            graph = replace(
                graph,
                weight=labels.label_weight(row["agreement"]),
                effects_weight=labels.effects_weight(row["ceiling"], row["agreement"]),
            )
        graphs.append(graph)
    return graphs
