"""How much memory a network needs to score some configs."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.features.example import Example


@dataclass(frozen=True)
class Footprint:
    """The float32 values that are alive at once."""

    per_config: int = 0
    per_node_and_config: int = 0
    padded: bool = False  # every kernel of a batch takes as much as its longest

    def config_bytes(self, example: Example) -> int:
        return 4 * (self.per_config + self.per_node_and_config * len(example.opcode))

    def batch_bytes(self, kernels: Sequence[Example]) -> int:
        if self.padded:
            return max(len(each.configs) for each in kernels) * sum(map(self.config_bytes, kernels))
        return sum(self.config_bytes(k) * (len(k.configs) + len(k.opcode)) for k in kernels)


@dataclass(frozen=True)
class Load:
    """What a network meets on one layout graph."""

    nodes: int
    trained: int  # configs in a step
    scored: int  # configs in all
    collection: str | None  # set if the network is for that one only
