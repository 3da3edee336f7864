"""Compression, cross-validated: each graph in turn is kept from teacher and student alike."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks.harness import Bench, table, tpurank
from pipeline.data.graph_file import GraphFile
from pipeline.files import read_json
from pipeline.graph.collections import COLLECTIONS

_COLLECTION = "layout:xla:default"
_METHODS = "default,connections,channels,layers,int8,qat,kmeans"
_AVERAGED = ("bytes", "parameters", "network_ms", "whole_ms", "whole_mb", "score", "agreement")


def main(bench: Bench) -> None:
    files = bench.dataset.select([_COLLECTION], ["train"])[:6]
    roots = [bench.scratch / f"without-{file.path.stem}" for file in files]
    folds = [
        _fold(root, held, files, bench.scratch / "compression-cache")
        for root, held in zip(roots, files, strict=True)
    ]
    table(
        f"Means over {len(folds)} held-out graphs.",
        ["model", *_AVERAGED, "tau against the teacher's", "sd of that", "x smaller", "x faster"],
        _rows(folds),
    )


def _fold(root: Path, held: GraphFile, files: Sequence[GraphFile], cache: Path) -> dict[str, Any]:
    for file in files:
        link = root.joinpath(
            *COLLECTIONS[_COLLECTION].folders, "valid" if file == held else "train", file.path.name
        )
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.path)
    places = f"data.root={root}", f"cache={cache}"
    tpurank("run", *places, f"out={root}/teacher", "submit.report=false")
    tpurank(
        "compress",
        "-m",
        *places,
        f"bundle={root}/teacher",
        f"out={root}/small",
        f"compress={_METHODS}",
    )
    bound = "compress.student.independent=false"
    tpurank("compress", *places, f"bundle={root}/teacher", f"out={root}/bound", bound)
    results = map(read_json, sorted(root.glob("small/*/compress.json")))
    rows: dict[str, Any] = {}
    for result in results:
        rows = {row["model"]: row for row in result["rows"]} | rows
    return rows | {f"distill + int8, {bound}": read_json(root / "bound/compress.json")["rows"][-1]}


def _rows(folds: Sequence[dict[str, Any]]) -> Iterator[list[object]]:
    for model in sorted(folds[0], key=lambda name: -folds[0][name]["bytes"]):
        pairs = [(fold[model], fold["teacher"]) for fold in folds]
        gaps = [own["score"] - teacher["score"] for own, teacher in pairs]
        yield [
            model,
            *(fmean(own[key] for own, _ in pairs) for key in _AVERAGED),
            fmean(gaps),
            stdev(gaps),
            *(
                fmean(teacher[key] / own[key] for own, teacher in pairs)
                for key in ("bytes", "whole_ms")
            ),
        ]
