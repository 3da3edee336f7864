"""A featurized graph.

Columns that depend on the config are not stored: configs x nodes of them would not fit in memory.
An example keeps the few facts that they are computed from, on demand, for the rows in use.
"""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pipeline.arrays import Floats, Ints
from pipeline.features.origins import Origins
from pipeline.features.selection import Selection
from pipeline.features.tensors import Tensors
from pipeline.graph.configs import Configs, LayoutConfigs, TileConfigs
from pipeline.graph.graph import Kind


@dataclass(frozen=True)
class Sites:
    """The configurable nodes of a layout graph. For a kernel, see features/tiled.py."""

    tensors: Tensors  # (sites, 3) output, first operand, second operand
    role: Ints  # (sites, 3, 6) see operands.AXIS_ROLES
    opcode: Ints  # (sites,)
    links: Ints  # (links, 3) a site, its operand slot, and a site that feeds that slot; sorted
    origins: Origins | None = None  # from revision 2 on, in place of `links`


@dataclass(frozen=True)
class Example:
    opcode: Ints  # (nodes,)
    edges: Ints  # (edges, 2) consumer first
    node_columns: Floats  # (nodes, columns)
    node_layout: Ints  # (nodes, 6) published columns 134-139, for embedding
    work: Floats  # (nodes, 2) each node's share of the bytes moved and of the multiply-adds
    rows: Ints  # (nodes,) each node's row in the file
    sites: Sites
    configs: Configs  # its `nodes` are positions in this example
    runtime: Floats  # (configs,)

    @property
    def kind(self) -> Kind:
        return "layout" if isinstance(self.configs, LayoutConfigs) else "tile"

    @property
    def layouts(self) -> LayoutConfigs:
        assert isinstance(self.configs, LayoutConfigs)
        return self.configs

    @property
    def tiles(self) -> TileConfigs:
        assert isinstance(self.configs, TileConfigs)
        return self.configs

    @cached_property
    def selection(self) -> Selection:
        return Selection(self.layouts)

    @cached_property
    def site_shapes(self) -> Ints:
        """(sites,) a checksum of each site's operation and the sizes of its tensors."""
        sizes = np.sort(self.sites.tensors.shape.prod(axis=-1), axis=1)  # operand order is a guess
        facts = np.column_stack([self.sites.opcode, sizes, self.sites.tensors.shape[:, 0]])
        return np.array([zlib.crc32(row) for row in facts.astype("<f8", order="C")], np.int64)

    def take(self, rows: Ints) -> Self:
        """The same graph with some of its configs."""
        return replace(self, configs=self.configs.take(rows), runtime=self.runtime[rows])

    def distinct(self) -> tuple[Self, Ints]:
        """The same graph with duplicates merged, and each config's number in it.

        A merged config has the summed count and the mean runtime of those it stands for.
        """
        configs, number = self.configs.merged()
        weight = self.configs.counts * ~np.isnan(self.runtime)
        total = np.bincount(number, np.nan_to_num(self.runtime) * weight)
        with np.errstate(invalid="ignore"):
            runtime = total / np.bincount(number, weight)
        return replace(self, configs=configs, runtime=runtime), number

    def drawn(self, rows: Ints) -> tuple[Self, Ints]:
        """The candidate set that has one config per entry of `rows`, merged as by `distinct`."""
        used, number, counts = np.unique(rows, return_inverse=True, return_counts=True)
        configs = replace(self.configs.take(used), counts=counts)
        return replace(self, configs=configs, runtime=self.runtime[used]), number
