"""GST's historical table: what each segment gave when a config was last trained on."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from pipeline.features.example import Example
from pipeline.models.device import to_index_tensor
from pipeline.models.layers import unsqueeze_to


class HistoricalTable:
    """It has two arrays per graph: (configs,) hashes, and (configs, segments, ...) values.

    Graphs and configs are known by their contents, since a batch has no row numbers. The configs
    that were written last come last.
    """

    def __init__(self, graphs: dict[str, tuple[Tensor, Tensor]] | None = None) -> None:
        self.graphs = graphs or {}

    @property
    def nbytes(self) -> int:
        return sum(self._graph_bytes(key) for key in self.graphs)

    def get(self, example: Example, default: Tensor) -> tuple[Tensor, bool]:
        """Return the (configs, segments, ...) values, and whether the table had every config.

        A config that it does not have gets `default`.
        """
        hashes = _hash_configs(example, default.device)
        key = _hash_graph(example)
        if key not in self.graphs:
            return default.expand(len(hashes), *default.shape).clone(), False
        stored_hashes, stored_values = self.graphs[key]
        is_known, row = (hashes[:, None] == stored_hashes).max(dim=1)
        values = torch.where(unsqueeze_to(is_known, 1 + default.ndim), stored_values[row], default)
        return values, bool(is_known.all())

    def put(self, example: Example, values: Tensor, memory: float) -> bool:
        """Store the values, and return whether older ones had to go, to fit in `memory`."""
        key = _hash_graph(example)
        hashes = _hash_configs(example, values.device)
        old_hashes, old_values = self.graphs.get(key, (hashes[:0], values[:0]))
        kept = ~torch.isin(old_hashes, hashes)
        self.graphs[key] = (
            torch.cat([old_hashes[kept], hashes]),
            torch.cat([old_values[kept], values]),
        )
        is_over_budget = self.nbytes > memory
        while self.nbytes > memory:
            self._forget_oldest()
        return is_over_budget

    def _forget_oldest(self) -> None:
        """Drop the oldest eighth of the configs of the graph that takes the most room."""
        largest = max(self.graphs, key=self._graph_bytes)
        hashes, values = self.graphs.pop(largest)
        if len(hashes) > 1:
            first_kept = len(hashes) // 8 + 1
            self.graphs[largest] = (hashes[first_kept:].clone(), values[first_kept:].clone())

    def _graph_bytes(self, key: str) -> int:
        hashes, values = self.graphs[key]
        return hashes.nbytes + values.nbytes


def _hash_graph(example: Example) -> str:
    digest = hashlib.sha256()
    tensors = example.sites.tensors
    layouts = example.layouts
    for values in (example.edges, tensors.shape, tensors.nbytes, layouts.group, layouts.options):
        digest.update(values.tobytes())
    return digest.hexdigest()[:16]


def _hash_configs(example: Example, device: torch.device) -> Tensor:
    configs = example.layouts.choices.T
    digests = [hashlib.sha256(config.tobytes()).digest()[:8] for config in configs]
    return to_index_tensor(np.frombuffer(b"".join(digests), np.int64), device)
