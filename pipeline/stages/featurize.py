"""Stage 3: pruned graphs -> examples, with duplicate configs merged and counted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipeline.data import labels
from pipeline.data.input_warnings import graph_warnings, runtime_warnings
from pipeline.data.prepared import EFFECTS, MERGED, MOMENTS, SIZES, MergedGraph, PreparedGraph
from pipeline.data.pruned import PrunedShard
from pipeline.data.tree import GraphFile, protobuf_beside
from pipeline.engine.cache import stamp
from pipeline.engine.task import Task
from pipeline.features.example import Example
from pipeline.features.featurizer import feature_key, feature_modules, featurize
from pipeline.features.moments import moments_of
from pipeline.features.settings import FeatureSettings
from pipeline.formats.parquet import scan_table, write_table
from pipeline.formats.protobuf import with_exact_dimensions
from pipeline.formats.records import write_records
from pipeline.graph.graph import Graph
from pipeline.support.entry import Entry
from pipeline.support.files import read_json, write_json

_WARNINGS = "warnings.json"


def tasks(
    shards: Sequence[PrunedShard], options: FeatureSettings
) -> list[Task[list[PreparedGraph]]]:
    return [_task(pruned, options) for pruned in shards]


def _task(pruned: PrunedShard, options: FeatureSettings) -> Task[list[PreparedGraph]]:
    files = pruned.shard.files
    kind, protobuf = files[0].kind, protobuf_beside(files[0].path) if options.protobuf else None
    return Task(
        "featurize",
        [
            [pruned.shard.entry, pruned.entry, [(file.id, file.split) for file in files]],
            [feature_key(options, kind), protobuf and stamp(protobuf)],
        ],
        partial(_build, pruned, protobuf, options),
        partial(_read, files, options),
        modules=[*feature_modules(options, kind), *["scipy.stats"] * (kind == "layout")],
    )


def _build(
    shard: PrunedShard, protobuf: Path | None, options: FeatureSettings, folder: Path
) -> None:
    rows, moments, warnings = [], [], []

    def records() -> Iterator[MergedGraph]:
        for file, read, pruned in shard.graphs():
            graph = with_exact_dimensions(read, protobuf) if protobuf else read
            example, number = featurize(graph, pruned, options).distinct()
            row, merged = _sizes(file, graph, example), MergedGraph(example, number, graph.runtime)
            if file.kind == "layout" and row["learnable"]:  # its shard has no other graph
                effects = labels.graph_effects(example)
                write_records(folder / EFFECTS, [effects])
                row["ceiling"] = labels.additive_tau(effects, example, number, graph.runtime)
                row["agreement"] = labels.agreement(number, graph.runtime)
            rows.append(row)
            warnings.append(graph_warnings(graph) | runtime_warnings(graph.runtime))
            moments.append(moments_of(example if options.operand_slots else example.visible()[0]))
            yield merged

    write_records(folder / MERGED, records())
    write_records(folder / MOMENTS, moments)
    write_json(folder / _WARNINGS, warnings)
    # Later stages compute columns by these settings, and so their keys follow them.
    write_json(folder / "settings.json", feature_key(options, shard.shard.files[0].kind))
    write_table(
        folder / SIZES,
        pl.DataFrame(rows).cast(dict.fromkeys(["spread", "ceiling", "agreement"], pl.Float64)),
    )


def _sizes(file: GraphFile, graph: Graph, example: Example) -> dict[str, Any]:
    measured = example.runtime[~np.isnan(example.runtime)]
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
        "fingerprint": graph.fingerprint(),
        "spread": float(np.divide(*np.quantile(measured, [0.99, 0.01]))) if len(measured) else None,
        "ceiling": None,
        "agreement": None,
    }


def _read(
    files: Sequence[GraphFile], options: FeatureSettings, entry: Entry
) -> list[PreparedGraph]:
    graphs, warnings = [], read_json(entry / _WARNINGS)
    for index, (file, row) in enumerate(
        zip(files, scan_table(entry / SIZES).collect().to_dicts(), strict=True)
    ):
        graph = PreparedGraph(
            file,
            entry,
            index,
            options,
            row["labelled"],
            row["learnable"],
            row["ceiling"],
            fingerprint=row["fingerprint"],
            warnings=tuple(warnings[index].items()),
        )
        if graph.additive_tau is not None:
            additive = labels.effects_weight(graph.additive_tau, row["agreement"])
            graph = replace(
                graph, weight=labels.label_weight(row["agreement"]), effects_weight=additive
            )
        graphs.append(graph)
    return graphs
