"""Graphs as a few plain tensors: for plug-in models, and for users' own training loops.

docs/python.md lists the keys. Layout graphs and kernels have the same ones.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.features.example import Example
from pipeline.features.featurizer import site_states, tile_columns
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.states import OverBudgetError, Partitions
from pipeline.models.device import floats, indices
from pipeline.models.network import Collator, Footprint, Inputs, Network, Scaler
from pipeline.support.arrays import Floats, Ints

GraphTensors = dict[str, Tensor]
_VALUES_PER_NODE = 256  # a guess at what a network keeps for each node and config


def graph_tensors(
    example: Example, device: torch.device, batches: Sequence[Ints]
) -> Iterator[GraphTensors]:
    """One for each of `batches` of configs. Option frequencies are of all the example's."""
    options, sites, first, labels = _options(example)
    shared = {
        "opcode": indices(example.opcode, device),
        "nodes": floats(np.hstack([example.node_columns, example.node_layout]), device),
        "edge_index": indices(example.edges.T[::-1], device),
        "sites": indices(sites, device),
        "options": floats(options, device),
    }
    for rows in batches:
        chosen = np.array([each[rows] for each in labels], np.int64).reshape(len(sites), len(rows))
        yield shared | {"choices": indices(chosen.T + first, device)}


def _options(example: Example) -> tuple[Floats, Ints, Ints, list[Ints]]:
    """The options' rows; then per site its node, its first row, and each config's row from that."""
    if example.kind == "tile":
        root, own = np.array([len(example.opcode) - 1]), np.arange(len(example.configs))
        return tile_columns(example).values, root, 0 * root, [own]
    configs, partitions = example.layouts, Partitions(example.layouts)
    states = site_states(example, np.arange(len(configs.nodes)), partitions)
    options = np.hstack([states.table.values, configs.options[states.choices.option]])
    labels = [partitions[group_set].label for group_set in states.group_sets]
    return options, configs.nodes, states.start[:-1], labels


class PlainCollator(Collator[list[GraphTensors]]):
    def collate(self, examples: Sequence[Example], memory: float) -> list[GraphTensors]:
        if sum(self.footprint.config_bytes(e) * len(e.configs) for e in examples) > memory:
            raise OverBudgetError
        return [
            graph
            for each in examples
            for graph in graph_tensors(each, self.device, self.chunks(each, np.inf))
        ]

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
        self.option_width = len(inputs.config_columns) + LAYOUT_WIDTH * (self.kind == "layout")

    def score(self, graph: GraphTensors) -> Tensor:
        """(configs,) from one graph, whose `nodes` and `options` are standardised."""
        raise NotImplementedError

    def forward(self, batch: list[GraphTensors]) -> Tensor:
        return torch.cat([self.run(self.score, self._standardised(graph)) for graph in batch])

    def collator(self) -> PlainCollator:
        return PlainCollator(self.device, Footprint(0, _VALUES_PER_NODE))

    def _standardised(self, graph: GraphTensors) -> GraphTensors:
        def scaled(x: Tensor, scaler: Scaler) -> Tensor:
            width = len(scaler.mean)  # axis numbers follow, and stay as they are
            return torch.cat([scaler(x[:, :width]), x[:, width:]], dim=1)

        # Batches are kept, and torch has no read-only tensors.
        return {key: graph[key].clone() for key in graph.keys() - {"nodes", "options"}} | {
            "nodes": scaled(graph["nodes"], self.node_scaler),
            "options": scaled(graph["options"], self.config_scaler),
        }
