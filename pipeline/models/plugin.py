"""Graphs as a few plain tensors: for plug-in models, and for users' own training loops.

docs/python.md lists the keys. Layout graphs and kernels have the same ones.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pipeline.features.example import Example
from pipeline.features.featurizer import site_states, tile_columns
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.states import OverBudgetError, Partitions
from pipeline.models.device import to_float_tensor, to_index_tensor
from pipeline.models.network import Collator, Footprint, Inputs, Network, Scaler
from pipeline.support.arrays import Floats, Ints

GraphTensors = dict[str, Tensor]
_VALUES_PER_NODE = 256  # a guess at what a network keeps for each node and config


def graph_tensors(
    example: Example, device: torch.device, batches: Sequence[Ints]
) -> Iterator[GraphTensors]:
    """Yield the tensors for each of `batches` of configs.

    Option frequencies are those of all the example's configs.
    """
    table = _tile_options(example) if example.kind == "tile" else _layout_options(example)
    common = {
        "opcode": to_index_tensor(example.opcode, device),
        "nodes": to_float_tensor(np.hstack([example.node_columns, example.node_layout]), device),
        "edge_index": to_index_tensor(example.edges.T[::-1], device),
        "sites": to_index_tensor(table.site_nodes, device),
        "options": to_float_tensor(table.rows, device),
    }
    for configs in batches:
        chosen = np.array([labels[configs] for labels in table.labels], np.int64)
        chosen = chosen.reshape(len(table.site_nodes), len(configs))  # even without any site
        yield common | {"choices": to_index_tensor(chosen.T + table.first_row, device)}


class _OptionTable(NamedTuple):
    rows: Floats  # (options, columns) one site's after another
    site_nodes: Ints  # (sites,)
    first_row: Ints  # (sites,)
    labels: list[Ints]  # per site, (configs,) each one's row, counted from the site's first


def _tile_options(example: Example) -> _OptionTable:
    """Treat a kernel's root as its only site, and each config as an option of that."""
    return _OptionTable(
        rows=tile_columns(example).values,
        site_nodes=np.array([len(example.opcode) - 1]),
        first_row=np.array([0]),
        labels=[np.arange(len(example.configs))],
    )


def _layout_options(example: Example) -> _OptionTable:
    configs = example.layouts
    partitions = Partitions(configs)
    states = site_states(example, np.arange(len(configs.nodes)), partitions)
    return _OptionTable(
        rows=np.hstack([states.table.values, configs.options[states.choices.option]]),
        site_nodes=configs.nodes,
        first_row=states.start[:-1],
        labels=[partitions[group_set].label for group_set in states.group_sets],
    )


class PlainCollator(Collator[list[GraphTensors]]):
    def collate(self, examples: Sequence[Example], memory: float) -> list[GraphTensors]:
        needed = sum(
            self.footprint.config_bytes(example) * len(example.configs) for example in examples
        )
        if needed > memory:
            raise OverBudgetError
        graphs: list[GraphTensors] = []
        for example in examples:
            graphs.extend(graph_tensors(example, self.device, self.chunks(example, np.inf)))
        return graphs

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Any]]:
        chunks = self.chunks(example, memory)
        graphs = graph_tensors(example, self.device, chunks)
        return ((rows, [graph]) for rows, graph in zip(chunks, graphs, strict=True))


class PlainNetwork(Network[list[GraphTensors]]):
    """The base of a plug-in's network, which defines `score`."""

    clips_inputs = True

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.kind = inputs.kind
        self.node_width = inputs.node_width + MAX_RANK
        self.option_width = len(inputs.config_columns)
        if self.kind == "layout":
            self.option_width += LAYOUT_WIDTH

    def score(self, graph: GraphTensors) -> Tensor:
        """Return (configs,) scores for a graph whose `nodes` and `options` are standardised."""
        raise NotImplementedError

    def forward(self, batch: list[GraphTensors]) -> Tensor:
        return torch.cat([self.run(self.score, self._standardise(graph)) for graph in batch])

    def collator(self) -> PlainCollator:
        return PlainCollator(self.device, Footprint(per_node_and_config=_VALUES_PER_NODE))

    def _standardise(self, graph: GraphTensors) -> GraphTensors:
        """Return new tensors only: batches are kept, and torch cannot make them read-only."""
        copies = {key: graph[key].clone() for key in graph.keys() - {"nodes", "options"}}
        return copies | {
            "nodes": _scale_features(graph["nodes"], self.node_scaler),
            "options": _scale_features(graph["options"], self.config_scaler),
        }


def _scale_features(x: Tensor, scaler: Scaler) -> Tensor:
    width = len(scaler.mean)  # axis numbers follow, and stay as they are
    return torch.cat([scaler(x[:, :width]), x[:, width:]], dim=1)
