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
from pipeline.models.gnn.batch import CopyStates, StateBatch
from pipeline.models.gnn.collators import StateCollator
from pipeline.models.gnn.dedup import Indexer, make_indexers
from pipeline.models.gnn.network import COPIES, LayoutGnn
from pipeline.models.gnn.prior import BRANCHES, COPY_TERMS, NODE_TERMS, node_sizes
from pipeline.models.gnn.settings import BranchPrior, Prior
from pipeline.models.layers import mlp
from pipeline.models.network import Network
from pipeline.models.registry import ModelSpec
from pipeline.support.arrays import Floats, Ints

_NEEDLESS_PADDING = "output_padding_over_swapped"
_HEAD_WIDTH = 32


def build_early_layers(spec: ModelSpec, early: Mapping[str, Any]) -> Network[Any]:
    """Build the layers that the stored weights fit. `early` says how they differ from today's."""
    layers: Any = spec.build()
    if early.get("total") and spec.inputs.kind == "tile":
        layers.rule_column = None
    elif early.get("total"):
        settings = layers.settings
        layers.settings = replace(settings, prior=_size_only_prior(settings.prior))
        heads = [
            mlp(settings.width, _HEAD_WIDTH, 1).append(_RepeatFirstColumn(NODE_TERMS))
            for _ in BRANCHES
        ]
        layers.heads = nn.ModuleList([*heads, _RepeatFirstColumn(COPY_TERMS)])
        layers.copies = _EdgeColumns()
    elif "shapes" in early:
        layers.copies = _EdgeColumns()
        layers.heads[COPIES] = mlp(COPY_WIDTH, _HEAD_WIDTH, _HEAD_WIDTH, COPY_TERMS)
    return layers


def _size_only_prior(prior: Prior) -> Prior:
    """Express `readout=total` in today's terms, of which only a node's size has a coefficient."""
    coefficients = dict.fromkeys(asdict(prior.output), 0)
    coefficients["per_node"] = 1
    branch = BranchPrior(**coefficients)
    return replace(prior, output=branch, operands=branch, copy_mismatch=0, copy_edge=0, gain=1)


class _RepeatFirstColumn(nn.Module):
    def __init__(self, times: int) -> None:
        super().__init__()
        self.times = times

    def forward(self, x: Tensor) -> Tensor:
        return x[:, :1].expand(-1, self.times)


class _EdgeColumns(nn.Module):
    """It stands in for the `CopyEncoder`, and passes an edge's columns straight to the head."""

    def forward(self, copies: CopyStates, encoder: nn.Module) -> Tensor:
        return copies.columns


class EarlyGnn(Network[StateBatch]):
    """It scores with the `early_layers` in the way that their release did."""

    predicts_runtimes = True

    def __init__(self, layers: LayoutGnn, early: Mapping[str, Any]) -> None:
        super().__init__(layers.inputs)
        self.layers = layers
        self.seen_shapes = early.get("shapes")  # checksums of sites; None from format 3 on
        self.padding_prior = early.get("padding_prior", 0)
        self.has_total_readout = early.get("total", False)
        self.base_cost = 0.0 if self.has_total_readout else 1.0

    def collator(self) -> StateCollator:
        return replace(self.layers.collator(), make_indexers=self._make_indexers)

    def contribution(self, piece: StateBatch) -> Tensor:
        return piece.readout.sum_costs(self._term_costs(piece))

    def finish(self, totals: Tensor) -> Tensor:
        return totals.log() if self.has_total_readout else totals.log1p()

    def node_costs(self, example: Example, configs: Ints, memory: float) -> Floats:
        return costs_by_node(self.collator(), self._term_costs, example, configs, memory)

    def _make_indexers(self, example: Example) -> list[Indexer]:
        with_messages, alone = make_indexers(self.layers.settings, example)
        if self.seen_shapes is not None:
            outputs_only = replace(with_messages.example, with_operands=None)
            with_messages = replace(with_messages, example=outputs_only)
        if self.has_total_readout:
            with_messages = replace(with_messages, targets=np.arange(len(example.opcode)))
        return [with_messages, alone]

    def _term_costs(self, batch: StateBatch) -> Tensor:
        readout = batch.readout
        prior = self.layers.settings.prior
        outputs = self.layers.apply_heads(self.layers.encode(batch))
        offsets = self._padding_offsets(batch, outputs)[readout.output]
        correction = outputs[readout.output].double()
        if not self.has_total_readout:
            strengths = np.concatenate([self._strengths(example) for example in batch.examples])
            correction = correction * prior.gain * correction.new_tensor(strengths)[readout.node]
        return readout.prior_cost * (correction + offsets).clamp(-prior.limit, prior.limit).exp()

    def _strengths(self, example: Example) -> Floats:
        """Return (nodes,) strengths, raised by the share of the graph whose shapes were seen."""
        strengths = self.layers.strengths(example)
        if self.seen_shapes is None:
            return strengths
        shape = example.sites.tensors.shape
        tensor_sizes = np.sort(shape.prod(axis=-1), axis=1)
        facts = np.column_stack([example.sites.opcode, tensor_sizes, shape[:, 0]])
        checksums = [zlib.crc32(row) for row in facts.astype("<f8", order="C")]
        site_sizes = node_sizes(example)[example.layouts.nodes]
        seen_share = np.average(np.isin(checksums, self.seen_shapes), weights=site_sizes)
        return strengths + (1 - strengths) * seen_share

    def _padding_offsets(self, batch: StateBatch, outputs: Tensor) -> Tensor:
        """Return what `padding_prior` adds to each of the heads' outputs."""
        first = batch.first
        names = self.inputs.config_columns
        if not (first and self.padding_prior and _NEEDLESS_PADDING in names):
            return torch.zeros_like(outputs)
        needless = first.site_columns[:, names.index(_NEEDLESS_PADDING)].clamp(min=0).log1p()
        by_state = outputs.new_zeros(len(first.node)).index_copy(0, first.site_state, needless)
        with_messages, alone = (self.padding_prior * by_state).split(first.branch_sizes)
        for states in batch.rounds:
            with_messages = with_messages[states.previous]
        node_offsets = torch.cat([with_messages, alone]).repeat_interleave(NODE_TERMS)
        return pad(node_offsets, (0, len(outputs) - len(node_offsets)))  # copies get none
