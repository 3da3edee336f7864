"""A layout graph's configurable operations and their layouts, as a reader would write them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.features.example import Example
from pipeline.features.tensors import take_axes, tile_padding
from pipeline.graph import opcodes
from pipeline.graph.configs import SLOTS
from pipeline.support.arrays import Floats, Ints

Row = dict[str, Any]  # of a table

_SLOT_NAMES = ("output", "operand_0", "operand_1")


def option_text(option: Ints) -> str:
    """Write an option as output / first operand / second operand, each minor axis first."""
    texts = []
    for slot in option.reshape(SLOTS, -1):
        axes = [str(axis) for axis in slot if axis >= 0]
        texts.append(",".join(axes) if axes else "free")
    return " / ".join(texts)


def _xla_text(slot: Ints, usual_layout: Ints) -> str | None:
    """Write a layout as XLA does, such as {1,0}, or return None if it is free.

    A product's option names only the two minor axes. The others keep their usual order.
    """
    if slot[0] < 0:
        return None
    axes = dict.fromkeys(str(axis) for axis in [*slot, *usual_layout] if axis >= 0)
    return "{" + ",".join(axes) + "}"


@dataclass(frozen=True)
class Operations:
    example: Example
    names: Sequence[str] | None  # of the whole graph's instructions, if it had a protobuf

    def describe_site(self, site: int) -> Row:
        example = self.example
        node = int(example.rows[example.layouts.nodes[site]])
        output = example.sites.tensors[site, 0]
        return {
            "node": node,
            "name": self.names[node] if self.names else None,
            "operation": opcodes.NAMES[example.sites.opcode[site]],
            "shape": str(output.shape[output.layout >= 0].astype(int).tolist()),
        }

    def describe_group(self, group: int) -> Row:
        example = self.example
        sites = np.flatnonzero(example.layouts.group == group)
        output_bytes = example.sites.tensors.nbytes[sites, 0]
        largest = self.describe_site(sites[output_bytes.argmax()])
        counts = Counter(opcodes.NAMES[opcode] for opcode in example.sites.opcode[sites])
        return {
            "group": group,
            "operations": ", ".join(f"{count} {name}" for name, count in counts.most_common()),
            "largest": f"{largest['name'] or largest['node']}: {largest['shape']}",
            "nodes": example.rows[example.layouts.nodes[sites]].tolist(),
        }

    def by_name(self, layouts: Ints) -> Row:
        """Describe a config (sites, 18) in XLA's notation, by each site's name or else its row."""
        usual_layouts = self.example.sites.tensors.layout
        rows = {}
        for site, slots in enumerate(layouts.reshape(len(layouts), SLOTS, -1)):
            row = self.describe_site(site)
            name = row.pop("name") or str(row["node"])
            for slot, slot_name in enumerate(_SLOT_NAMES):
                row[slot_name] = _xla_text(slots[slot], usual_layouts[site, slot])
            rows[name] = row
        return rows

    def padding(self, layouts: Ints) -> Floats:
        """Return each output's padded size over its true size (sites,) under layouts (sites, 18).

        Operands are left out: they mostly keep their producer's layout, whatever is asked for.
        """
        output = self.example.sites.tensors[:, 0]
        is_chosen = layouts[:, :1] >= 0
        minor_axes = np.where(is_chosen, layouts[:, :2], output.layout[:, :2])
        sizes = take_axes(output.shape, minor_axes, 1)
        return tile_padding(sizes[:, 0], sizes[:, 1], output.itemsize, self.example.features.tpu)
