"""From examples to a network's batches.

Collating is the work that needs no weights, so a batch serves many steps and a whole ensemble.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch

from pipeline.arrays import Ints
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings
from pipeline.models.footprint import Footprint

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Collator(ABC, Generic[Batch]):
    joins_layouts: ClassVar[bool] = False  # a batch can hold several layout graphs

    features: FeatureSettings
    device: torch.device
    footprint: Footprint

    @abstractmethod
    def collate(self, examples: Sequence[Example], memory: float) -> Batch:
        """A training batch of any number of kernels, or of one layout graph unless it joins them.

        It may raise OverBudgetError if that would need more than `memory` bytes.
        """

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Batch]]:
        """Batches for scoring within about `memory` bytes, each with the configs it covers."""
        for rows in self.chunks(example, memory):
            yield rows, self.collate([example.take(rows)], memory)

    def chunks(self, example: Example, memory: float) -> list[Ints]:
        """All its configs, in runs that each fit in `memory`."""
        count = len(example.configs)
        step = int(np.clip(memory / self.footprint.config_bytes(example), 1, max(count, 1)))
        return np.split(np.arange(count), range(step, count, step))
