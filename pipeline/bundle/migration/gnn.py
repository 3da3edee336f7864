"""The default layout network as older bundles hold it. It scores with today's layers.

In formats 1 and 2, the copy head reads an edge's own columns. A graph has one strength, from the
exact shapes that were trained on. And the branch with messages judges for itself whether a search
found the candidates. Up to format 3, `padding_prior` could make needless padding dearer, and
`readout=total` had no prior: it gave every node one cost, and took the log of their sum.
"""

import zlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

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
from pipeline.models.gnn.prior import BRANCHES, COPY_TERMS, NODE_TERMS, node_sizes
from pipeline.models.gnn.settings import BranchPrior
from pipeline.models.layers import mlp
from pipeline.models.network import Network
from pipeline.models.registry import ModelSpec
from pipeline.support.arrays import Floats, Ints

_NEEDLESS_PADDING = "output_padding_over_swapped"


def early_layers(spec: ModelSpec, early: Mapping[str, Any]) -> Network[Any]:
    """Those that the stored weights fit."""
    layers: Any = spec.build()
    if early.get("total") and spec.inputs.kind == "tile":
        layers.rule = None
    elif early.get("total"):  # today's terms, of which only a node's size has a coefficient
        own = BranchPrior(**dict.fromkeys(asdict(layers.options.prior.output), 0) | {"per_node": 1})
        zeros = {"output": own, "operands": own, "copy_mismatch": 0, "copy_edge": 0, "gain": 1}
        layers.options = replace(layers.options, prior=replace(layers.options.prior, **zeros))
        heads = [mlp(layers.options.width, 32, 1).append(_Repeated(NODE_TERMS)) for _ in BRANCHES]
        layers.heads, layers.copies = nn.ModuleList([*heads, _Repeated(COPY_TERMS)]), _EdgeColumns()
    elif "shapes" in early:
        layers.copies, layers.heads[-1] = _EdgeColumns(), mlp(COPY_WIDTH, 32, 32, COPY_TERMS)
    return layers


class _Repeated(nn.Module):
    def __init__(self, times: int) -> None:
        super().__init__()
        self.times = times

    def forward(self, x: Tensor) -> Tensor:
        return x[:, :1].expand(-1, self.times)


class _EdgeColumns(nn.Module):
    def forward(self, copies: CopyStates, encoder: nn.Module) -> Tensor:
        return copies.columns


class EarlyGnn(Network[StateBatch]):
    """`shapes` has checksums of the sites that it trained on, or is None from format 3 on."""

    def __init__(self, layers: LayoutGnn, early: Mapping[str, Any]) -> None:
        super().__init__(layers.inputs)
        self.layers, self.shapes = layers, early.get("shapes")
        self.padding_prior, self.total = early.get("padding_prior", 0), early.get("total", False)
        self.predicts_runtimes, self.base_cost = True, float(not self.total)

    def collator(self) -> StateCollator:
        return replace(self.layers.collator(), indexers=self._indexers)

    def contribution(self, piece: StateBatch) -> Tensor:
        return piece.readout.totals(self._costs(piece))

    def finish(self, totals: Tensor) -> Tensor:
        return totals.log() if self.total else totals.log1p()

    def node_costs(self, example: Example, configs: Ints, memory: float) -> Floats:
        return costs_by_node(self.collator(), self._costs, example, configs, memory)

    def _indexers(self, example: Example) -> list[Indexer]:
        sending, alone = indexers(self.layers.options, example)
        if self.shapes is not None:
            sending = replace(sending, example=replace(sending.example, with_operands=None))
        if self.total:
            sending = replace(sending, targets=np.arange(len(example.opcode)))
        return [sending, alone]

    def _costs(self, batch: StateBatch) -> Tensor:
        terms, options = batch.readout, self.layers.options
        outputs = self.layers.head_outputs(self.layers.vectors(batch))
        offsets = self._offsets(batch, outputs)[terms.output]
        outputs = outputs[terms.output].double()
        if not self.total:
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
        of_nodes = torch.cat([sending, alone]).repeat_interleave(NODE_TERMS)
        return pad(of_nodes, (0, len(outputs) - len(of_nodes)))
