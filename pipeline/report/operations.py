"""A layout graph's configurable operations and their layouts, as a reader would write them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.features.example import Example
from pipeline.features.tensors import take_axes, tile_padding
from pipeline.graph import opcodes
from pipeline.graph.configs import SLOTS
from pipeline.graph.graph import Graph
from pipeline.graph.identity import hash_operations
from pipeline.support.arrays import Floats, Ints

Row = dict[str, Any]  # of a table

SLOT_NAMES = ("output", "operand_0", "operand_1")


def option_text(option: Ints) -> str:
    """Write an option as output / first operand / second operand."""
    return " / ".join(_layout_text(slot) or "free" for slot in option.reshape(SLOTS, -1))


def _layout_text(slot: Ints) -> str | None:
    """Write a layout as XLA does, such as {1,0}, or return None if it is free."""
    axes = [str(axis) for axis in slot if axis >= 0]
    return "{" + ",".join(axes) + "}" if axes else None


@dataclass(frozen=True)
class Operations:
    example: Example
    graph: Graph | None = None  # the whole one, which may have names and source lines

    def describe_site(self, site: int) -> Row:
        example = self.example
        node = int(example.rows[example.layouts.nodes[site]])
        output = example.sites.tensors[site, 0]
        names = self.graph.names if self.graph else None
        origin = self.graph.origins.get(node) if self.graph else None
        return {
            "node": node,
            "name": names[node] if names else None,
            "source": origin.source if origin else None,
            "operation": opcodes.NAMES[example.sites.opcode[site]],
            "shape": str(output.shape[output.layout >= 0].astype(int).tolist()),
        }

    def describe_group(self, group: int) -> Row:
        example = self.example
        sites = np.flatnonzero(example.layouts.group == group)
        largest = self.describe_site(self._find_largest_site(group))
        counts = Counter(opcodes.NAMES[opcode] for opcode in example.sites.opcode[sites])
        return {
            "group": group,
            "operations": ", ".join(f"{count} {name}" for name, count in counts.most_common()),
            "largest": f"{largest['name'] or largest['node']}: {largest['shape']}",
            "nodes": example.rows[example.layouts.nodes[sites]].tolist(),
        }

    def site_option_text(self, site: int, option: Ints) -> str:
        return option_text(self._complete_layouts(site, option))

    def group_option_text(self, group: int, option: Ints) -> str:
        return self.site_option_text(self._find_largest_site(group), option)

    def by_name(self, layouts: Ints) -> Row:
        """Describe a config (sites, 18) for JSON, by each site's name or else its row.

        Each entry has the program's hash, by which `apply` refuses it for any other program.
        """
        program = hash_operations(self.graph) if self.graph else None
        rows = {}
        for site, option in enumerate(layouts):
            row = self.describe_site(site)
            name = row.pop("name") or str(row["node"])
            slots = self._complete_layouts(site, option)
            for slot_name, slot in zip(SLOT_NAMES, slots, strict=True):
                row[slot_name] = _layout_text(slot)
            rows[name] = row | {"program": program}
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

    def _find_largest_site(self, group: int) -> int:
        sites = np.flatnonzero(self.example.layouts.group == group)
        return int(sites[self.example.sites.tensors.nbytes[sites, 0].argmax()])

    def _complete_layouts(self, site: int, option: Ints) -> Ints:
        """Return layouts (3, 6), with the axes that the option omits in their usual order."""
        slots = option.reshape(SLOTS, -1).copy()
        usual_layouts = self.example.sites.tensors.layout[site]
        for slot, usual_layout in zip(slots, usual_layouts, strict=True):
            if slot[0] >= 0:
                axes = list(dict.fromkeys(axis for axis in [*slot, *usual_layout] if axis >= 0))
                slot[: len(axes)] = axes
        return slots
