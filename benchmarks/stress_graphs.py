"""Made-up graphs on which a careless index takes quadratic time. Nothing in them is tied."""

import numpy as np

from pipeline.graph import columns, opcodes
from pipeline.graph.configs import LAYOUT_WIDTH, LayoutConfigs
from pipeline.graph.graph import Graph, distinct_edges
from pipeline.support.arrays import Ints

CONFIG_COUNT = 20


def hub(k: int) -> Graph:
    """Build a graph in which k sites feed three adds in a row, which feed k more sites."""
    before = np.arange(k)
    after = np.arange(k) + k + 3
    consumers = np.concatenate([np.full(k, k), [k + 1, k + 2], after])
    operands = np.concatenate([before, [k, k + 1], np.full(k, k + 2)])
    sites = np.concatenate([before, after])
    return _build_graph(2 * k + 3, sites, edges=np.column_stack([consumers, operands]))


def dense(edge_count: int, node_count: int = 5000) -> Graph:
    """Build a graph with about that many random edges, in which every fifth node is a site."""
    ends = np.random.default_rng(0).integers(node_count, size=(edge_count, 2))
    edges = np.sort(ends, axis=1)[:, ::-1]  # the later node is the consumer
    is_loop = edges[:, 0] == edges[:, 1]
    return _build_graph(node_count, sites=np.arange(0, node_count, 5), edges=edges[~is_loop])


def build_chain_graph(site_count: int, config_count: int = CONFIG_COUNT) -> Graph:
    """Build a row of sites, with an add between each two."""
    consumers = np.arange(1, 2 * site_count + 1)
    edges = np.column_stack([consumers, consumers - 1])
    return _build_graph(len(consumers) + 1, consumers[::2], edges, config_count)


def _build_graph(
    node_count: int, sites: Ints, edges: Ints, config_count: int = CONFIG_COUNT
) -> Graph:
    """All nodes are matrices. The sites are reshapes with two options, and the others are adds."""
    rng = np.random.default_rng(0)
    node_feat = np.zeros((node_count, columns.WIDTH), np.float32)
    shapes = rng.integers(1, 500, (node_count, 2))
    node_feat[:, columns.SHAPE][:, :2] = shapes
    node_feat[:, columns.ELEMENTS] = shapes.prod(axis=1)
    node_feat[:, columns.LAYOUT.start] = 1
    node_feat[:, columns.ELEMENT_TYPE.start + 4] = 1
    opcode = np.full(node_count, opcodes.ID["add"])
    opcode[sites] = opcodes.RESHAPE

    options = np.full((2, LAYOUT_WIDTH), -1, np.int8)  # the first stays free
    options[1, 0:2] = [0, 1]  # the output's layout
    options[1, 6:8] = [0, 1]  # the operand's
    configs = LayoutConfigs(
        nodes=sites,
        group=np.arange(len(sites)),
        options=np.tile(options, (len(sites), 1)),
        option_counts=np.full(len(sites), 2),
        choices=rng.integers(2, size=(len(sites), config_count), dtype=np.uint8),
        counts=np.ones(config_count, np.int64),
    )
    runtime = 1 + rng.random(config_count)
    return Graph(node_feat, opcode, distinct_edges(edges, node_count), configs, runtime)
