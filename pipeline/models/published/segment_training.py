"""Graph Segment Training (arXiv 2305.12322): the method, apart from any one network.

The graph is cut into J segments, and its score is the sum of theirs. A training step computes
gradients for S of them only, so memory is bounded by the segment and not by the graph.
"""

import hashlib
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
        # By graph and config, for the configs trained on so far: (J,) scores. While the head is
        # tuned: (J, width) embeddings, each computed by the frozen trunk when first needed.
        self.table: dict[str, Tensor] = {}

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

        keys = _keys(batch.example)
        stale = torch.stack([self.table.get(key, fresh.new_zeros(count)) for key in keys], dim=1)
        stale[sampled] = fresh.detach()
        self.table |= {key: column.clone() for key, column in zip(keys, stale.T, strict=True)}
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
        keys = _keys(batch.example)
        if any(key not in self.table for key in keys):
            fresh = self._embed(batch, batch.wanted)
            self.table |= {key: fresh[:, i].clone() for i, key in enumerate(keys)}
        return torch.stack([self.table[key] for key in keys], dim=1)

    def begin_step(self, progress: float) -> None:
        if progress >= 1 - self.method.head_finetune and not self.tuning_head:
            self.tuning_head, self.table = True, {}

    def training_state(self) -> dict[str, Any]:
        return {"tuning_head": self.tuning_head, "table": self.table}

    def load_training_state(self, state: dict[str, Any]) -> None:
        self.tuning_head, self.table = state["tuning_head"], state["table"]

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


def _keys(example: Example) -> list[str]:
    """A name for each config of this graph, by content: a batch has no row numbers."""
    configs = example.layouts
    graph = hashlib.sha256()
    for values in (example.edges, example.work, configs.group, configs.options):
        graph.update(values.tobytes())
    return [graph.hexdigest()[:16] + choices.tobytes().hex() for choices in configs.choices.T]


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
