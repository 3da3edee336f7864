"""GST's historical table: what each segment gave when a config was last trained on."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from pipeline.features.example import Example
from pipeline.models.device import indices


class HistoricalTable:
    """Two arrays per graph: (configs,) hashes, and (configs, segments, ...) values.

    Graphs and configs are known by their contents, since a batch has no row numbers. The configs
    that were written last come last.
    """

    def __init__(self, graphs: dict[str, tuple[Tensor, Tensor]] | None = None) -> None:
        self.graphs = graphs or {}

    @property
    def nbytes(self) -> int:
        return sum(map(self._bytes_of, self.graphs))

    def get(self, example: Example, empty: Tensor) -> tuple[Tensor, bool]:
        """(configs, segments, ...) with `empty` for a new config, and whether all are there."""
        wanted = _hashes(example, empty.device)
        if (stored := self.graphs.get(_name(example))) is None:
            return empty.expand(len(wanted), *empty.shape).clone(), False
        is_known, row = (wanted[:, None] == stored[0]).max(dim=1)
        values = torch.where(is_known.view(-1, *[1] * empty.ndim), stored[1][row], empty)
        return values, bool(is_known.all())

    def put(self, example: Example, values: Tensor, memory: float) -> bool:
        """Returns whether the oldest configs of some graph had to go, to fit in `memory`."""
        name, hashes = _name(example), _hashes(example, values.device)
        old_hashes, old_values = self.graphs.get(name, (hashes[:0], values[:0]))
        kept = ~torch.isin(old_hashes, hashes)
        self.graphs[name] = (
            torch.cat([old_hashes[kept], hashes]),
            torch.cat([old_values[kept], values]),
        )
        is_over = self.nbytes > memory
        while self.nbytes > memory:
            largest = max(self.graphs, key=self._bytes_of)
            hashes, values = self.graphs.pop(largest)
            if len(hashes) > 1:
                first = len(hashes) // 8 + 1
                self.graphs[largest] = hashes[first:].clone(), values[first:].clone()
        return is_over

    def _bytes_of(self, name: str) -> int:
        return sum(each.nbytes for each in self.graphs[name])


def _name(example: Example) -> str:
    graph = hashlib.sha256()
    for values in (example.edges, example.work, example.layouts.group, example.layouts.options):
        graph.update(values.tobytes())
    return graph.hexdigest()[:16]


def _hashes(example: Example, device: torch.device) -> Tensor:
    digests = (hashlib.sha256(each.tobytes()).digest()[:8] for each in example.layouts.choices.T)
    return indices(np.frombuffer(b"".join(digests), np.int64), device)
