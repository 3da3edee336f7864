"""The default layout network as older bundles hold it. It scores with today's layers.

In formats 1 and 2, the copy head reads an edge's own columns. A graph has one strength, from the
exact shapes that were trained on. And the branch with messages judges for itself whether a search
found the candidates. Up to format 3, `padding_prior` could make needless padding dearer.
"""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pipeline.features.copies import COPY_WIDTH
from pipeline.features.example import Example
from pipeline.models.gnn.attribution import costs_by_node
from pipeline.models.gnn.batch import CopyStates, StateBatch, StateCollator
from pipeline.models.gnn.dedup import Indexer, indexers
from pipeline.models.gnn.network import LayoutGnn
from pipeline.models.gnn.prior import COPY_TERMS, NODE_TERMS, node_sizes
from pipeline.models.layers import mlp
from pipeline.models.network import Network
from pipeline.models.registry import ModelSpec, model_settings
from pipeline.support.arrays import Floats, Ints

_NEEDLESS_PADDING = "output_padding_over_swapped"


def early_layers(spec: ModelSpec) -> LayoutGnn:
    """Those that the weights of formats 1 and 2 fit."""
    layers = LayoutGnn(model_settings(spec.model), spec.inputs)
    if layers.options.has_prior:
        layers.add_module("copies", _EdgeColumns())
        layers.heads[-1] = mlp(COPY_WIDTH, 32, 32, COPY_TERMS)
    return layers


class _EdgeColumns(nn.Module):
    def forward(self, copies: CopyStates, encoder: nn.Module) -> Tensor:
        return copies.columns


class EarlyGnn(Network[StateBatch]):
    """`shapes` has checksums of the sites that it trained on, or is None from format 3 on."""

    def __init__(
        self, layers: LayoutGnn, shapes: Sequence[int] | None, padding_prior: float
    ) -> None:
        super().__init__(layers.inputs)
        self.layers, self.shapes, self.padding_prior = layers, shapes, padding_prior
        self.predicts_runtimes, self.base_cost = True, layers.base_cost

    def collator(self) -> StateCollator:
        return replace(self.layers.collator(), indexers=self._indexers)

    def contribution(self, piece: StateBatch) -> Tensor:
        return piece.readout.totals(self._costs(piece))

    def finish(self, totals: Tensor) -> Tensor:
        return self.layers.finish(totals)

    def node_costs(self, example: Example, configs: Ints, memory: float) -> Floats:
        return costs_by_node(self.collator(), self._costs, example, configs, memory)

    def _indexers(self, example: Example) -> list[Indexer]:
        sending, alone = indexers(self.layers.options, example)
        if self.shapes is not None:
            sending = replace(sending, example=replace(sending.example, with_operands=None))
        return [sending, alone]

    def _costs(self, batch: StateBatch) -> Tensor:
        terms, options = batch.readout, self.layers.options
        outputs = self.layers.head_outputs(batch)
        offsets = self._offsets(batch, outputs)[terms.output]
        outputs = outputs[terms.output].double()
        if options.has_prior:
            strengths = np.concatenate([self._strengths(each) for each in batch.examples])
            outputs = outputs * options.prior.gain * outputs.new_tensor(strengths)[terms.node]
        limit = options.prior.limit
        return terms.prior_cost * (outputs + offsets).clamp(-limit, limit).exp()

    def _strengths(self, example: Example) -> Floats:
        """(nodes,)."""
        strengths = self.layers.strengths(example)
        if self.shapes is None:
            return strengths
        shape, work = example.sites.tensors.shape, node_sizes(example)[example.layouts.nodes]
        sizes = np.sort(shape.prod(axis=-1), axis=1)
        facts = np.column_stack([example.sites.opcode, sizes, shape[:, 0]]).astype("<f8", order="C")
        seen = np.isin([zlib.crc32(row) for row in facts], self.shapes)
        return strengths + (1 - strengths) * np.average(seen, weights=work)

    def _offsets(self, batch: StateBatch, outputs: Tensor) -> Tensor:
        """What `padding_prior` adds to each of the heads' outputs."""
        first, names = batch.first, self.inputs.config_columns
        if not (first and self.padding_prior and _NEEDLESS_PADDING in names):
            return torch.zeros_like(outputs)
        needless = first.site_columns[:, names.index(_NEEDLESS_PADDING)].clamp(min=0).log1p()
        by_state = outputs.new_zeros(len(first.node)).index_copy(0, first.site_state, needless)
        sending, alone = (self.padding_prior * by_state).split(first.by_branch)
        for states in batch.rounds:
            sending = sending[states.own]
        terms = NODE_TERMS if self.layers.options.has_prior else 1
        of_nodes = torch.cat([sending, alone]).repeat_interleave(terms)
        return pad(of_nodes, (0, len(outputs) - len(of_nodes)))
