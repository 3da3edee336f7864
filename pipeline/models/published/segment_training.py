"""Graph Segment Training (arXiv 2305.12322): the method, apart from any one network.

The graph is cut into J segments, and its score is the sum of theirs. A training step computes
gradients for S of them only, so memory is bounded by the segment and not by the graph.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pipeline.features.example import Example
from pipeline.graph.graph import distinct_edges
from pipeline.models.dense_batch import Layouts, ReceptiveField, collate_layouts, in_microbatches
from pipeline.models.layers import scores_of
from pipeline.models.network import Collator, Footprint, Inputs, Network
from pipeline.models.published.history_table import HistoricalTable
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError
from pipeline.support.settings import Fraction, PositiveCount, ProperFraction, settings

Partitioner = Literal["contiguous", "metis"]


@settings
class Method:
    segment_size: PositiveCount
    partitioner: Partitioner
    sampled: PositiveCount
    others: Literal["table", "forward", "gradient"]
    keep_stale: Fraction
    head_finetune: ProperFraction


@dataclass(frozen=True)
class Segmented:
    example: Example
    segment: Ints  # (nodes,)
    wanted: Ints  # the segments whose scores are summed


class SegmentTraining(Network[Any]):
    """A subclass sets these three, and defines `node_vectors`."""

    method: Method
    head: nn.Module
    footprint: Footprint
    field: ReceptiveField | None = None  # if identical nodes are to share a row

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.tuning_head = False
        # It holds scores. While the head is tuned it holds embeddings, which the frozen trunk
        # computes when they are first needed.
        self.table = HistoricalTable()

    def node_vectors(self, segment: Layouts) -> Tensor:
        """(rows, configs, width)."""
        raise NotImplementedError

    def forward(self, batch: Segmented) -> Tensor:
        if not self.training or self.method.others == "gradient":
            return self._score(self._embed(batch, batch.wanted)).sum(dim=0)
        if self.tuning_head:
            return self._score(self._frozen_embeddings(batch)).sum(dim=0)
        count = len(batch.wanted)
        order = torch.randperm(count).numpy()
        sampled, others = np.sort(order[: self.method.sampled]), order[self.method.sampled :]
        fresh = self._score(self._embed(batch, sampled))  # (S, configs)
        if self.method.others == "forward":
            with torch.no_grad():
                rest = sum(self._score(self._embed(batch, one))[0] for one in others[:, None])
            return fresh.sum(dim=0) + rest

        stale = self.table.get(batch.example, fresh.new_zeros(count))[0].T  # (J, configs)
        stale[sampled] = fresh.detach()
        self.short_of_memory |= self.table.put(batch.example, stale.T, self.memory)
        # Stale embedding dropout. The fresh scores make up for those dropped.
        keep = self.method.keep_stale
        kept = (torch.rand(len(others), 1) < keep).to(self.device)
        weight = keep + (1 - keep) * count / len(sampled)
        return weight * fresh.sum(dim=0) + (stale[others] * kept).sum(dim=0)

    def _embed(self, batch: Segmented, segments: Ints) -> Tensor:
        """(segments, configs, width)."""
        values = self.footprint.per_node_and_config
        parts = [
            collate_layouts(self.device, batch.example, (batch.segment == i) - 1, self.field)
            for i in segments
        ]
        if torch.is_grad_enabled():
            # What lasts is made first. Made among the activations, it would fragment the heap.
            for each in parts:
                each.graphs.from_consumers.transposed()
        embed = partial(in_microbatches, self._pooled, among_others=len(segments) > 1)
        return torch.stack([embed(each, values, self.memory) for each in parts])

    def _pooled(self, segment: Layouts) -> Tensor:
        x = self.node_vectors(segment)
        return normalize(x.amax(dim=0) + segment.graphs.mean(x)[0], dim=-1)

    def _score(self, embeddings: Tensor) -> Tensor:
        return scores_of(self.head, embeddings)

    @torch.no_grad()
    def _frozen_embeddings(self, batch: Segmented) -> Tensor:
        stored, has_all = self.table.get(batch.example, torch.zeros(1, 1, device=self.device))
        if has_all:
            return stored.transpose(0, 1)
        fresh = self._embed(batch, batch.wanted)
        self.short_of_memory |= self.table.put(batch.example, fresh.transpose(0, 1), self.memory)
        return fresh

    def begin_step(self, progress: float) -> None:
        if progress >= 1 - self.method.head_finetune and not self.tuning_head:
            self.tuning_head, self.table = True, HistoricalTable()

    def training_state(self) -> dict[str, Any]:
        return {"tuning_head": self.tuning_head, "table": self.table.graphs}

    def load_training_state(self, state: dict[str, Any]) -> None:
        self.tuning_head, self.table = state["tuning_head"], HistoricalTable(state["table"])

    def collator(self) -> "SegmentCollator":
        return SegmentCollator(self.device, self.footprint, self.method)


@dataclass(frozen=True)
class SegmentCollator(Collator[Segmented]):
    method: Method

    def collate(self, examples: Sequence[Example], memory: float) -> Segmented:
        (example,) = examples
        method = self.method
        part = segment(len(example.opcode), example.edges, method.segment_size, method.partitioner)
        return Segmented(example, part, np.arange(part.max() + 1))

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Segmented]]:
        whole = self.collate([example], memory)
        per_config = self.footprint.config_bytes(example) / len(whole.wanted)
        step = int(np.clip(memory / per_config, 1, 2**31))
        count = len(example.configs)
        for rows in np.split(np.arange(count), range(step, count, step)):
            for one in whole.wanted[:, None]:
                yield rows, Segmented(example.take(rows), whole.segment, one)


def segment(nodes: int, edges: Ints, size: int, partitioner: Partitioner) -> Ints:
    """Each node's segment, from 0 without gaps. There are at most nodes // size + 1."""
    count = min(nodes // size + 1, nodes)
    if partitioner == "contiguous" or count < 2:
        return np.arange(nodes) * count // max(nodes, 1)
    try:
        import pymetis
    except ImportError:
        raise InputError(
            "model.partitioner=metis needs pymetis: run `pip install '.[metis]'` in the "
            "checkout, or use model.partitioner=contiguous"
        ) from None
    edges = edges[edges[:, 0] != edges[:, 1]]
    both_ways = distinct_edges(np.concatenate([edges, edges[:, ::-1]]), nodes)
    first_edge = np.searchsorted(both_ways[:, 0], np.arange(nodes + 1))
    adjacency = pymetis.CSRAdjacency(first_edge, both_ways[:, 1].copy())
    parts = pymetis.part_graph(count, adjacency, options=pymetis.Options(seed=0)).vertex_part
    return np.unique(parts, return_inverse=True)[1]
