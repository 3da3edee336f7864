"""Made-up graphs on which a careless index takes quadratic time. Nothing in them is tied."""

import numpy as np

from pipeline.graph import columns, opcodes
from pipeline.graph.configs import LAYOUT_WIDTH, LayoutConfigs
from pipeline.graph.graph import Graph, distinct_edges
from pipeline.support.arrays import Ints

CONFIGS = 20


def hub(k: int) -> Graph:
    """k configurable nodes feed three adds in a row, which feed k more."""
    before, after = np.arange(k), np.arange(k) + k + 3
    consumers = np.concatenate([np.full(k, k), [k + 1, k + 2], after])
    operands = np.concatenate([before, [k, k + 1], np.full(k, k + 2)])
    return _graph(
        2 * k + 3, np.concatenate([before, after]), np.column_stack([consumers, operands])
    )


def dense(edges: int, nodes: int = 5000) -> Graph:
    """About that many random edges. Every fifth node is configurable."""
    ends = np.sort(np.random.default_rng(0).integers(nodes, size=(edges, 2)), axis=1)[:, ::-1]
    return _graph(nodes, np.arange(0, nodes, 5), ends[ends[:, 0] > ends[:, 1]])


def chain(sites: int, configs: int = CONFIGS) -> Graph:
    """Configurable nodes in a row, with an add between each two."""
    later = np.arange(1, 2 * sites + 1)
    return _graph(len(later) + 1, later[::2], np.column_stack([later, later - 1]), configs)


def _graph(nodes: int, sites: Ints, edges: Ints, count: int = CONFIGS) -> Graph:
    rng = np.random.default_rng(0)
    feat = np.zeros((nodes, columns.WIDTH), np.float32)
    feat[:, columns.SHAPE][:, :2] = rng.integers(1, 500, (nodes, 2))
    feat[:, columns.ELEMENTS] = feat[:, columns.SHAPE][:, :2].prod(axis=1)
    feat[:, columns.LAYOUT.start] = feat[:, columns.ELEMENT_TYPE.start + 4] = 1
    opcode = np.full(nodes, opcodes.ID["add"])
    opcode[sites] = opcodes.RESHAPE
    options = np.full((2, LAYOUT_WIDTH), -1, np.int8)
    options[1, :2] = options[1, 6:8] = 0, 1
    configs = LayoutConfigs(
        nodes=sites,
        group=np.arange(len(sites)),
        options=np.tile(options, (len(sites), 1)),
        option_counts=np.full(len(sites), 2),
        choices=rng.integers(2, size=(len(sites), count), dtype=np.uint8),
        counts=np.ones(count, np.int64),
    )
    return Graph(feat, opcode, distinct_edges(edges, nodes), configs, 1 + rng.random(count))
