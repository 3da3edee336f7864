"""Stage 1: published files -> checked, compact graphs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.errors import InputError, bulleted
from pipeline.formats.dataset import GraphFile
from pipeline.formats.npz import read_npz
from pipeline.formats.parquet import write_table
from pipeline.formats.records import read_record, write_records
from pipeline.graph.graph import Graph
from pipeline.progress import log
from pipeline.stages.cache import Task, entry, stamp
from pipeline.stages.config import CommonConfig
from pipeline.stages.runner import Runner

RECORDS, TABLE = "records.bin", "table.parquet"
_FILES_PER_SHARD = {"layout": 1, "tile": 128}


@dataclass(frozen=True)
class Shard:
    """Files that go through the stages together, and the folder with one record for each."""

    files: Sequence[GraphFile]
    folder: Path

    def graphs(self) -> Iterator[Graph]:
        return (read_record(Graph, self.folder / RECORDS, i) for i in range(len(self.files)))


def ingest(runner: Runner, config: CommonConfig, files: Sequence[GraphFile]) -> list[Shard]:
    """Every file is read before any problem is reported, so that one message lists them all."""
    batches = list(_batches(files))
    tasks = [
        Task(
            entry(config.cache, "ingest", [(f.id, f.split, stamp(f.path)) for f in batch]),
            partial(_build, batch),
        )
        for batch in batches
    ]
    runner.run("ingest", tasks)

    shards = []
    bad: dict[GraphFile, str] = {}
    for batch, task in zip(batches, tasks, strict=True):
        causes = pl.read_parquet(task.folder / TABLE)["problem"]
        bad |= {file: cause for file, cause in zip(batch, causes, strict=True) if cause}
        if good := [file for file in batch if file not in bad]:
            shards.append(Shard(good, task.folder))
    problems = [f"{file.path}: {cause}" for file, cause in bad.items()]
    if any(file.split == "test" for file in bad):
        raise InputError(
            bulleted("Bad files. A test file is never skipped, so replace it:", problems)
        )
    if problems and not config.ingest.skip_bad:
        raise InputError(
            bulleted("Bad files. Replace them, or set ingest.skip_bad=true:", problems)
        )
    for problem in problems:
        log.warning("skipped %s", problem)
    return shards


def _batches(files: Sequence[GraphFile]) -> Iterator[list[GraphFile]]:
    for _, alike in groupby(files, key=lambda file: (file.collection, file.split)):
        listed = list(alike)
        size = _FILES_PER_SHARD[listed[0].kind]
        yield from (listed[i : i + size] for i in range(0, len(listed), size))


def _build(files: Sequence[GraphFile], folder: Path) -> None:
    rows: list[dict[str, Any]] = []

    def graphs() -> Iterator[Graph]:
        for file in files:
            rows.append({"id": file.id, "problem": ""})
            try:
                graph = read_npz(file.path, file.kind)
                if file.split == "test" and not len(graph.configs):
                    raise InputError("it has no configs to rank")
            except InputError as error:
                rows[-1]["problem"] = str(error).removeprefix(f"{file.path}: ")
            else:
                yield graph

    write_records(folder / RECORDS, graphs())
    write_table(folder / TABLE, pl.DataFrame(rows))
