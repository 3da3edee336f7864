"""Compression, cross-validated: each graph in turn is kept from teacher and student alike."""

from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import Any

from benchmarks.harness import Bench, table, tpurank
from benchmarks.held_out import HeldOut, layout_graphs
from pipeline.support.files import read_json

_AVERAGED = ("bytes", "parameters", "whole_ms", "score", "agreement")


def main(bench: Bench) -> None:
    graphs = layout_graphs(bench)
    header = ["model", *_AVERAGED, "tau against the reference's", "sd", "x smaller", "x faster"]
    for preset in bench.presets:
        results = [_compressed(held, preset) for held in graphs]
        table(
            f"compress={preset}, against {results[0]['reference']}, on {len(graphs)} graphs.",
            header,
            _rows(
                [{row["model"]: row for row in each["rows"]} for each in results],
                results[0]["reference"],
            ),
        )


def _compressed(held: HeldOut, preset: str) -> Any:
    out = held.root / preset
    overrides = (
        f"bundle={held.bundle}",
        f"out={out}",
        f"compress={preset}",
        "compress.compare=false",
    )
    tpurank("compress", *held.places, *overrides)
    return read_json(out / "compress.json")


def _rows(folds: Sequence[dict[str, Any]], reference: str) -> Iterator[list[object]]:
    for model in sorted(folds[0], key=lambda name: -folds[0][name]["bytes"]):
        pairs = [(fold[model], fold["teacher"]) for fold in folds]
        gaps = [fold[model]["score"] - fold[reference]["score"] for fold in folds]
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
