from tests.models.published.builders import build_gst


def test_gst_emphasises_opcodes_and_layouts_a_hundredfold():
    network, batch, _ = build_gst()
    network(batch).sum().backward()
    assert network.opcode.embedding_dim == 128 and network.map.in_features == 286
    for weights in (network.opcode_emphasis, network.config_emphasis):
        assert (weights == 100).all() and weights.grad is not None
    assert network.opcode_emphasis.grad.any()
