"""Which of a kernel's tensors its tile sizes refer to."""

import numpy as np

from pipeline.arrays import Bools, Ints
from pipeline.features.views import Nodes
from pipeline.graph import columns, opcodes


def covered_and_product(nodes: Nodes) -> Ints:
    """The node whose output the bounds cover, and the kernel's largest matrix product.

    The first is that product if there is one, or else a reduce's largest operand, or the result.
    """
    graph, (result, product) = nodes.graph, result_and_product(nodes)
    if opcodes.IS_PRODUCT[graph.opcode[product]]:
        return np.array([product, product])
    consumer, operand = graph.edges.T
    reduced = np.zeros(len(nodes.rows), bool)
    reduced[operand[graph.opcode[consumer] == opcodes.ID["reduce"]]] = True
    return np.array([_largest(nodes, reduced) if reduced.any() else result, product])


def result_and_product(nodes: Nodes) -> Ints:
    graph, output = nodes.graph, nodes.tensors[:, 0]
    consumer, operand = graph.edges.T
    results = np.ones(len(nodes.rows), bool)
    results[operand] = False
    for _ in range(2):  # a fusion with several outputs ends in a tuple, in a call to a tuple
        wrappers = results & (graph.node_feat[:, columns.IS_TUPLE] > 0)
        results[operand[wrappers[consumer]]] = True
    content = (*output.layout.T, *output.shape.T, *nodes.tensors.shape[:, 2].T)
    return np.array([_largest(nodes, results), np.lexsort((*content, nodes.multiply_adds))[-1]])


def _largest(nodes: Nodes, among: Bools) -> int:
    output = nodes.tensors[:, 0]  # its content settles ties, without using row numbers
    return int(np.lexsort((*output.layout.T, *output.shape.T, output.nbytes, among))[-1])
