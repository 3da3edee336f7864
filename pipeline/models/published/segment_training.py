"""Graph Segment Training (arXiv 2305.12322): the method, apart from any one network.

The graph is cut into J segments, and its score is the sum of theirs. A training step computes
gradients for S of them only, so memory is bounded by the segment and not by the graph.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pipeline.features.example import Example
from pipeline.graph.graph import distinct_edges
from pipeline.models.dense_batch import (
    Layouts,
    ReceptiveField,
    collate_layouts,
    run_in_microbatches,
)
from pipeline.models.layers import apply_head
from pipeline.models.network import Collator, Footprint, Inputs, Network, split_configs
from pipeline.models.published.history_table import HistoricalTable
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError
from pipeline.support.settings import Fraction, PositiveCount, ProperFraction, settings

Partitioner = Literal["contiguous", "metis"]


@settings
class Method:
    """The settings of the method. `conf/model/gst.yaml` explains each key."""

    segment_size: PositiveCount
    partitioner: Partitioner
    sampled: PositiveCount
    others: Literal["table", "forward", "gradient"]
    keep_stale: Fraction
    head_finetune: ProperFraction


@dataclass(frozen=True)
class Segmented:
    example: Example
    node_segment: Ints  # (nodes,)
    segments: Ints  # those whose scores are summed


class SegmentTraining(Network[Any]):
    """A subclass sets `method`, `head` and `footprint`, and defines `node_vectors`."""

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
        """Return (rows, configs, width) the last vectors of one segment's nodes."""
        raise NotImplementedError

    def forward(self, batch: Segmented) -> Tensor:
        if not self.training or self.method.others == "gradient":
            return self._score_segments(batch, batch.segments).sum(dim=0)
        if self.tuning_head:
            return apply_head(self.head, self._frozen_embeddings(batch)).sum(dim=0)
        order = torch.randperm(len(batch.segments)).numpy()
        sampled = np.sort(order[: self.method.sampled])
        others = order[self.method.sampled :]
        fresh = self._score_segments(batch, sampled)  # (S, configs)
        if self.method.others == "table":
            return self._add_stale_scores(batch, fresh, sampled, others)
        with torch.no_grad():  # one segment at a time, to bound the memory
            rest = sum(self._score_segments(batch, one)[0] for one in others[:, None])
        return fresh.sum(dim=0) + rest

    def _add_stale_scores(
        self, batch: Segmented, fresh: Tensor, sampled: Ints, others: Ints
    ) -> Tensor:
        """Add the table's scores of the `others` to the `fresh` ones, and store those in it."""
        segment_count = len(batch.segments)
        stored, _ = self.table.get(batch.example, default=fresh.new_zeros(segment_count))
        stale = stored.T  # (J, configs)
        stale[sampled] = fresh.detach()
        self.short_of_memory |= self.table.put(batch.example, stale.T, self.memory)
        # Stale embedding dropout. The fresh scores make up for those dropped.
        keep = self.method.keep_stale
        kept = (torch.rand(len(others), 1) < keep).to(self.device)
        weight = keep + (1 - keep) * segment_count / len(sampled)
        return weight * fresh.sum(dim=0) + (stale[others] * kept).sum(dim=0)

    def _score_segments(self, batch: Segmented, segments: Ints) -> Tensor:
        """Return (segments, configs) scores."""
        return apply_head(self.head, self._embed_segments(batch, segments))

    def _embed_segments(self, batch: Segmented, segments: Ints) -> Tensor:
        """Return (segments, configs, width) embeddings."""
        subgraphs = [
            collate_layouts(self.device, batch.example, batch.node_segment == i, self.field)
            for i in segments
        ]
        if torch.is_grad_enabled():
            # What lasts is made first. Made among the activations, it would fragment the heap.
            for subgraph in subgraphs:
                subgraph.graphs.from_consumers.transpose()
        embeddings = [
            run_in_microbatches(
                self._embed_segment,
                subgraph,
                values=self.footprint.per_node_and_config,
                memory=self.memory,
                always_recompute=len(segments) > 1,  # or all their activations would be kept
            )
            for subgraph in subgraphs
        ]
        return torch.stack(embeddings)

    def _embed_segment(self, segment: Layouts) -> Tensor:
        x = self.node_vectors(segment)
        return normalize(x.amax(dim=0) + segment.graphs.mean(x)[0], dim=-1)

    @torch.no_grad()
    def _frozen_embeddings(self, batch: Segmented) -> Tensor:
        stored, has_all = self.table.get(batch.example, torch.zeros(1, 1, device=self.device))
        if has_all:
            return stored.transpose(0, 1)
        fresh = self._embed_segments(batch, batch.segments)
        self.short_of_memory |= self.table.put(batch.example, fresh.transpose(0, 1), self.memory)
        return fresh

    def begin_step(self, progress: float) -> None:
        if progress >= 1 - self.method.head_finetune and not self.tuning_head:
            self.tuning_head = True
            self.table = HistoricalTable()

    def training_state(self) -> dict[str, Any]:
        return {"tuning_head": self.tuning_head, "table": self.table.graphs}

    def load_training_state(self, state: dict[str, Any]) -> None:
        self.tuning_head = state["tuning_head"]
        self.table = HistoricalTable(state["table"])

    def collator(self) -> "SegmentCollator":
        return SegmentCollator(self.device, self.footprint, self.method)


@dataclass(frozen=True)
class SegmentCollator(Collator[Segmented]):
    method: Method

    def collate(self, examples: Sequence[Example], memory: float) -> Segmented:
        (example,) = examples
        node_segment = segment(
            len(example.opcode), example.edges, self.method.segment_size, self.method.partitioner
        )
        return Segmented(example, node_segment, segments=np.arange(node_segment.max() + 1))

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Segmented]]:
        """Yield one segment at a time, under as many configs as fit."""
        whole = self.collate([example], memory)
        bytes_per_config = self.footprint.config_bytes(example) / len(whole.segments)
        for rows, part in split_configs(example, bytes_per_config, memory):
            for one_segment in whole.segments[:, None]:
                yield rows, Segmented(part, whole.node_segment, one_segment)


def segment(nodes: int, edges: Ints, size: int, partitioner: Partitioner) -> Ints:
    """Return each node's segment, from 0 without gaps. There are at most nodes // size + 1."""
    count = min(nodes // size + 1, nodes)
    if partitioner == "contiguous" or count < 2:
        return np.arange(nodes) * count // max(nodes, 1)
    return _partition_with_metis(nodes, edges, count)


def _partition_with_metis(nodes: int, edges: Ints, count: int) -> Ints:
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
    _, node_segment = np.unique(parts, return_inverse=True)  # METIS may leave a part empty
    return node_segment
