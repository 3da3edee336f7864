"""A layout graph's configurable operations and their layouts, as a reader would write them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.features.example import Example
from pipeline.features.tensors import along, tile_padding
from pipeline.graph import opcodes
from pipeline.graph.configs import SLOTS
from pipeline.support.arrays import Floats, Ints

Row = dict[str, Any]  # of a table

_SLOT_NAMES = ("output", "operand_0", "operand_1")


def option_text(option: Ints) -> str:
    """Output / first operand / second operand, each with its minor axis first."""
    slots = option.reshape(SLOTS, -1)
    return " / ".join(",".join(map(str, slot[slot >= 0])) or "free" for slot in slots)


def _in_braces(slot: Ints, usual: Ints) -> str | None:
    """A product's option names the two minor axes; the others keep their usual order."""
    axes = dict.fromkeys(str(axis) for axis in [*slot, *usual] if axis >= 0)
    return f"{{{','.join(axes)}}}" if slot[0] >= 0 else None


@dataclass(frozen=True)
class Operations:
    example: Example
    names: Sequence[str] | None  # of the whole graph's instructions, if it had a protobuf

    def about(self, site: int) -> Row:
        example = self.example
        node = int(example.rows[example.layouts.nodes[site]])
        output = example.sites.tensors[site, 0]
        return {
            "node": node,
            "name": self.names[node] if self.names else None,
            "operation": opcodes.NAMES[example.sites.opcode[site]],
            "shape": str(output.shape[output.layout >= 0].astype(int).tolist()),
        }

    def by_name(self, layouts: Ints) -> Row:
        """A config (sites, 18) as XLA writes layouts, by name or else by row. None is free."""
        found, usual = {}, self.example.sites.tensors.layout
        for site, slots in enumerate(layouts.reshape(len(layouts), SLOTS, -1)):
            about = self.about(site)
            written = zip(_SLOT_NAMES, map(_in_braces, slots, usual[site]), strict=True)
            name = about.pop("name") or str(about["node"])
            found[name] = about | dict(written)
        return found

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
        return tile_padding(sizes[:, 0], sizes[:, 1], output.itemsize, self.example.features.tpu)
