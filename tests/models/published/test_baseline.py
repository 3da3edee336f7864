from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu, normalize

from tests.models.published.builders import KERNEL, build_network
from tests.networks import configured, train


def apply_mlp(layers, x):
    for i, layer in enumerate(layer for layer in layers if isinstance(layer, torch.nn.Linear)):
        x = layer(leaky_relu(x, 0.2) if i else x)
    return x


def baseline_inputs(network, example):
    """The nodes' features from 0 to 1, and A + A'."""
    columns = torch.tensor(example.node_columns)
    low, span = columns.amin(0), columns.amax(0) - columns.amin(0)
    layout, opcode = torch.tensor(example.node_layout) / 5, torch.tensor(example.opcode)
    nodes = torch.cat([((columns - low) / span).nan_to_num(), layout, network.opcode(opcode)], 1)
    adjacency = torch.zeros(len(nodes), len(nodes))
    adjacency[tuple(example.edges.T)] = 1
    return nodes, adjacency + adjacency.T


def test_the_layout_baseline_equals_its_formula():
    network, example, _ = build_network("experiment=paper_baseline")
    (nodes, adjacency), body = baseline_inputs(network, example), network.body
    adjacency += torch.eye(len(nodes))
    adjacency /= adjacency.sum(0).sqrt() * adjacency.sum(1, keepdim=True).sqrt()
    sites = example.layouts.nodes
    assert [layer[0].weight.shape for layer in body.rounds] == [(32, 18 + 32)] * 2
    for layouts, actual in zip(example.layouts.expand(), network(example), strict=True):
        config = torch.zeros(len(nodes), 18)
        config[sites] = 100 * (torch.tensor(layouts) + 1.0) / 6
        x = leaky_relu(apply_mlp([body.first, body.second], torch.cat([nodes, config], 1)), 0.2)
        for layer in body.rounds:
            x = x + leaky_relu(apply_mlp(layer, adjacency @ torch.cat([config, x], 1)), 0.2)
        pooled = [x.mean(0), normalize(x.sum(0), dim=0), normalize(x[sites].sum(0), dim=0)]
        torch.testing.assert_close(actual, apply_mlp(network.head, torch.cat(pooled))[0])


def test_the_tile_baseline_equals_its_formula():
    network, example, _ = build_network("experiment=paper_baseline", graph=KERNEL)
    nodes, adjacency = baseline_inputs(network, example)
    configs = network.config_scaler(torch.tensor(example.tiles.bounds))
    assert configs.min() == 0 and configs.max() == pytest.approx(1)
    assert [layer.out_features for layer in network.body.rounds] == [64] * 3
    scores = network(network.collator().collate([example], np.inf))
    for config, actual in zip(configs, scores, strict=True):
        x = torch.cat([nodes, config.expand(len(nodes), -1)], 1)
        for layer in network.body.rounds:
            x = normalize(leaky_relu(layer(torch.cat([adjacency @ x, x], 1)), 0.2))
        torch.testing.assert_close(actual, apply_mlp(network.head, x.sum(0))[0])


def test_one_of_the_baselines_fixed_segments_gets_gradients_and_each_in_turn():
    network, example, _ = build_network("model=baseline", "model.segment_size=30")
    nodes = np.arange(len(example.opcode))
    example = replace(example, opcode=nodes // 30, first_alike=nodes)  # an opcode per segment
    reached = set()
    for _ in range(60):
        network.zero_grad()
        network(example).sum().backward()
        reached.add(network.opcode.weight.grad.any(dim=1).nonzero().item())
    assert reached == set(example.opcode.tolist()) and len(reached) > 2


def test_the_published_optimisers():
    baseline, gst = (configured(f"experiment=paper_{name}").train for name in ("baseline", "gst"))
    assert [schedule.graphs_per_step("layout", 61) for schedule in (baseline, gst)] == [8, 32]
    network, example, config = build_network("model=baseline")
    train(network, [example], config, 1)
    norms = [weight.grad.norm().item() for weight in network.parameters()]
    assert max(norms) == pytest.approx(0.01 / 16, rel=0.01) and sum(norms) > 3 * max(norms)
    assert network.opcode.weight.grad[120].all()  # no node has it, so this is the L2 penalty
