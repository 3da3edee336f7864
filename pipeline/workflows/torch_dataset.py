"""The first three stages alone, for people who bring their own training loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from pipeline.data.dataset import open_dataset
from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.score_table import FIRST_MODEL
from pipeline.models.plugin import graph_tensors
from pipeline.support.errors import InputError
from pipeline.workflows.config import RunConfig
from pipeline.workflows.executors import start_runner
from pipeline.workflows.graphs import GraphPreparer, select_usable


@dataclass(frozen=True)
class GraphDataset(Dataset[dict[str, Any]]):
    """An item is read from the cache when it is asked for."""

    graphs: Sequence[PreparedGraph]
    configs: int | None

    def __len__(self) -> int:
        return len(self.graphs)

    def __getitem__(self, index: int) -> dict[str, Any]:
        file = self.graphs[index].file
        graph = self.graphs[index].load()
        rows = np.arange(len(graph.number))
        if self.configs and file.split != "test" and len(rows) > self.configs:
            rows = torch.randperm(len(rows))[: self.configs].sort().values.numpy()
        cpu = torch.device("cpu")
        (tensors,) = graph_tensors(graph.example, cpu, [graph.number[rows]])
        labels = {"config": torch.tensor(rows), "runtime": torch.tensor(graph.runtime[rows])}
        return {"id": file.id, "kind": file.kind} | tensors | labels


def open_split(config: RunConfig, split: str, configs: int | None) -> GraphDataset:
    dataset = open_dataset(config.data.root)
    files = dataset.select(config.collections, [split])
    if not files:
        raise InputError(f"{dataset.root} has no {split} files in the chosen collections")
    with start_runner(config) as (runner, _):
        readers = {FIRST_MODEL: config.readers[FIRST_MODEL]}
        graphs = GraphPreparer(runner, config.ingest, readers).prepare(files)
    if split == "train":
        graphs = select_usable(graphs, config.ingest)
    return GraphDataset(graphs, configs)
