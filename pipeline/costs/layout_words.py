"""Layouts and operations as a compiler engineer would write them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Floats, Ints
from pipeline.costs.space import Row
from pipeline.features.example import Example
from pipeline.features.tensors import along, compact_padding
from pipeline.graph import opcodes
from pipeline.graph.configs import SLOTS


def spelt(option: Ints) -> str:
    """Output / first operand / second operand, each with its minor axis first."""
    slots = option.reshape(SLOTS, -1)
    return " / ".join(",".join(map(str, slot[slot >= 0])) or "free" for slot in slots)


@dataclass(frozen=True)
class Operations:
    example: Example
    names: Sequence[str] | None  # of the whole graph's instructions, if it had a protobuf

    def about(self, site: int) -> Row:
        example = self.example
        node, output = (
            int(example.rows[example.layouts.nodes[site]]),
            example.sites.tensors[site, 0],
        )
        return {
            "node": node,
            "name": self.names[node] if self.names else None,
            "operation": opcodes.NAMES[example.sites.opcode[site]],
            "shape": str(output.shape[output.layout >= 0].astype(int).tolist()),
        }

    def of_group(self, group: int) -> Row:
        sites = np.flatnonzero(self.example.layouts.group == group)
        largest = self.about(sites[self.example.sites.tensors.nbytes[sites, 0].argmax()])
        counted = Counter(opcodes.NAMES[each] for each in self.example.sites.opcode[sites])
        return {
            "group": group,
            "operations": ", ".join(f"{count} {name}" for name, count in counted.most_common()),
            "largest": f"{largest['name'] or largest['node']}: {largest['shape']}",
            "nodes": self.example.rows[self.example.layouts.nodes[sites]].tolist(),
        }

    def padding(self, layouts: Ints) -> Floats:
        """(sites,) each output's padded size over its true size, under `layouts` (sites, 18).

        Operands are left out: they mostly keep their producer's layout, whatever is asked for.
        """
        output, named = self.example.sites.tensors[:, 0], layouts[:, :2]
        sizes = along(output.shape, np.where(named[:, :1] >= 0, named, output.layout[:, :2]), 1)
        return compact_padding(sizes[:, 0], sizes[:, 1])
