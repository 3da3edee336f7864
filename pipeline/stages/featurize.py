"""Stage 3: pruned graphs -> examples, with duplicate configs merged and counted."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipeline.data import labels
from pipeline.data.input_warnings import graph_warnings, runtime_warnings
from pipeline.data.prepared import EFFECTS, MERGED, MOMENTS, SIZES, MergedGraph, PreparedGraph
from pipeline.data.shards import PRUNED, Shard
from pipeline.data.tree import GraphFile, protobuf_beside
from pipeline.engine.cache import stamp
from pipeline.engine.task import Task
from pipeline.features.example import Example
from pipeline.features.featurizer import feature_key, feature_modules, featurize
from pipeline.features.moments import moments_of
from pipeline.features.settings import FeatureSettings
from pipeline.formats.parquet import scan_table, write_table
from pipeline.formats.protobuf import with_exact_dimensions
from pipeline.formats.records import read_record, write_records
from pipeline.graph.graph import Graph
from pipeline.graph.prune import Pruned
from pipeline.support.entry import Entry
from pipeline.support.files import read_json, write_json

_WARNINGS = "warnings.json"
_FACTS = ("labelled", "learnable", "fingerprint", "content")


def task(shard: Shard, options: FeatureSettings) -> Task[list[PreparedGraph]]:
    files = shard.files
    kind, protobuf = files[0].kind, protobuf_beside(files[0].path) if options.protobuf else None
    return Task(
        "featurize",
        [
            [shard.entry, shard.pruned, [(file.id, file.split) for file in files]],
            [feature_key(options, kind), protobuf and stamp(protobuf)],
        ],
        partial(_build, shard, protobuf, options),
        partial(_read, files, options),
        modules=[*feature_modules(options, kind), *["scipy.stats"] * (kind == "layout")],
    )


def _build(shard: Shard, protobuf: Path | None, options: FeatureSettings, folder: Path) -> None:
    rows, moments, warnings = [], [], []

    def records() -> Iterator[MergedGraph]:
        assert shard.pruned
        for index, (file, read) in enumerate(zip(shard.files, shard.graphs(), strict=True)):
            pruned = read_record(Pruned, shard.pruned / PRUNED, index)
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
    write_json(folder / "settings.json", feature_key(options, shard.files[0].kind))
    maybe_null = pl.col("spread", "ceiling", "agreement").cast(pl.Float64)
    write_table(folder / SIZES, pl.DataFrame(rows).with_columns(maybe_null))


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
        "content": _content(graph),
        "spread": float(np.divide(*np.quantile(measured, [0.99, 0.01]))) if len(measured) else None,
        "ceiling": None,
        "agreement": None,
    }


def _content(graph: Graph) -> str:
    """Equal for copies of a file, also with their rows in another order."""
    described = graph.fingerprint().encode() + np.sort(graph.runtime).tobytes()
    return hashlib.sha256(described).hexdigest()[:12]


def _read(
    files: Sequence[GraphFile], options: FeatureSettings, entry: Entry
) -> list[PreparedGraph]:
    graphs, warnings = [], read_json(entry / _WARNINGS)
    for index, row in enumerate(scan_table(entry / SIZES).collect().to_dicts()):
        tau, facts = row["ceiling"], {k: row[k] for k in _FACTS}
        facts |= {"additive_tau": tau, "warnings": tuple(warnings[index].items())}
        if tau is not None:
            facts["weight"] = labels.label_weight(row["agreement"])
            facts["effects_weight"] = labels.effects_weight(tau, row["agreement"])
        graphs.append(PreparedGraph(files[index], entry, index, options, **facts))
    return graphs
