"""The published files are checked, and stored as compact graphs."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from pipeline.data.shards import GRAPHS, Shard
from pipeline.data.tree import GraphFile, require_plain_name
from pipeline.engine.cache import stamp
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.formats.npz import read_npz
from pipeline.formats.records import write_records
from pipeline.graph.graph import Graph
from pipeline.support.entry import Entry
from pipeline.support.errors import InputError
from pipeline.support.files import read_json

_PROBLEMS = "problems.json"
_FILES_PER_SHARD = {"layout": 1, "tile": 128}


def read_files(runner: Runner, files: Sequence[GraphFile]) -> list[Shard]:
    """A bad file is listed in its shard and fails no task, so one message can name them all."""
    return runner.run(ingest_task(batch) for batch in _split_into_shards(files))


def find_unread(runner: Runner, files: Sequence[GraphFile]) -> list[list[GraphFile]]:
    """Return the files of each shard that the cache lacks."""
    return [batch for batch in _split_into_shards(files) if not runner.has(ingest_task(batch))]


def _split_into_shards(files: Sequence[GraphFile]) -> Iterator[list[GraphFile]]:
    for _, group in groupby(files, key=lambda file: (file.collection, file.split)):
        folder = list(group)
        size = _FILES_PER_SHARD[folder[0].kind]
        for start in range(0, len(folder), size):
            yield folder[start : start + size]


def ingest_task(files: Sequence[GraphFile]) -> Task[Shard]:
    return Task(
        "ingest",
        inputs=[(file.id, file.split, stamp(file.path)) for file in files],
        build=partial(_write_graphs, files),
        read=partial(_read_shard, files),
    )


def _write_graphs(files: Sequence[GraphFile], folder: Path) -> None:
    problems = {}

    def read_graphs() -> Iterator[Graph]:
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

    write_records(folder / GRAPHS, read_graphs())
    (folder / _PROBLEMS).write_text(json.dumps(problems))


def _read_shard(files: Sequence[GraphFile], entry: Entry) -> Shard:
    problems = read_json(entry / _PROBLEMS)
    unreadable = {file: problems[file.path.name] for file in files if file.path.name in problems}
    return Shard([file for file in files if file not in unreadable], unreadable, entry)
