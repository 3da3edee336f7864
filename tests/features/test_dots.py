from dataclasses import replace

import numpy as np

from pipeline.features.dots import read_operands
from pipeline.features.filler import ranks
from pipeline.formats.protobuf import read_protobuf
from pipeline.graph import opcodes


def test_real_convolutions_get_their_operand_order(sample):
    (converted,) = read_protobuf(sample / "protos/module_tuning_data_layout.pb")
    graph = converted.graph
    inferred = read_operands(replace(graph, exact=None), ranks(graph.node_feat))
    sure = (graph.opcode == opcodes.CONVOLUTION) & ~inferred.ambiguous
    assert sure.sum() > 40
    np.testing.assert_array_equal(inferred.rows[sure], graph.exact.operands[sure])
