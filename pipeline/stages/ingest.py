"""Stage 1: published files -> checked, compact graphs."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from pipeline.data.shards import GRAPHS, Shard
from pipeline.data.tree import GraphFile, require_plain_name
from pipeline.engine.cache import stamp
from pipeline.engine.task import Task
from pipeline.formats.npz import read_npz
from pipeline.formats.records import write_records
from pipeline.graph.graph import Graph
from pipeline.support.entry import Entry
from pipeline.support.errors import InputError
from pipeline.support.files import read_json

_PROBLEMS = "problems.json"
_FILES_PER_SHARD = {"layout": 1, "tile": 128}


def task(files: Sequence[GraphFile]) -> Task[Shard]:
    """For one of `batches`. A bad file fails no task, so that one message can list them all."""
    inputs = [(file.id, file.split, stamp(file.path)) for file in files]
    return Task("ingest", inputs, partial(_build, files), partial(_read, files))


def batches(files: Sequence[GraphFile]) -> Iterator[list[GraphFile]]:
    """The files of each shard."""
    for _, alike in groupby(files, key=lambda file: (file.collection, file.split)):
        listed = list(alike)
        size = _FILES_PER_SHARD[listed[0].kind]
        yield from (listed[i : i + size] for i in range(0, len(listed), size))


def _build(files: Sequence[GraphFile], folder: Path) -> None:
    problems = {}

    def graphs() -> Iterator[Graph]:
        for file in files:
            try:
                require_plain_name(file.path.stem, listed=file.split != "train")
                graph = read_npz(file.path, file.kind)
                if file.split == "test" and not len(graph.configs):
                    raise InputError("it has no configs to rank")
            except InputError as error:
                problems[file.path.name] = str(error).removeprefix(f"{file.path}: ")
            else:
                yield graph

    write_records(folder / GRAPHS, graphs())
    (folder / _PROBLEMS).write_text(json.dumps(problems))


def _read(files: Sequence[GraphFile], entry: Entry) -> Shard:
    problems = read_json(entry / _PROBLEMS)
    bad = {file: problems[file.path.name] for file in files if file.path.name in problems}
    return Shard([file for file in files if file not in bad], bad, entry)
