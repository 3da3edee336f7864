"""A small default network with random heads, and its example."""

import torch

from tests.networks import configured, example_of, network_for


def build_network(graph, *overrides, featurize=example_of):
    config = configured("model.width=16", "model.dropout=0", *overrides)
    example = featurize(graph, config)
    network = network_for(example, config)
    torch.nn.init.normal_(network.opcode.weight)
    heads = [*network.heads, *([network.pooled_head] if network.settings.pooled else [])]
    for head in heads:  # they start at 0, which would hide everything before them
        torch.nn.init.normal_(head[-1].weight, std=0.1)
    return network.eval(), example
