"""Seeded floors on accuracy. They lie well below what docs/results.md reports."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeline.features.baselines import rule_scores
from pipeline.formats.npz import graph_from_arrays, read_npz
from pipeline.graph import opcodes
from pipeline.models.inference import score
from pipeline.models.shrinkage import Shrinkage
from pipeline.support.arrays import tau_between
from tests.builders import layout_arrays
from tests.networks import configured, example_of, network_for, trained_on

CONFIG = configured()
FOUR = ["alexnet_train_batch_32", "resnet50.8x8.fp16", "unet3d", "efficientnet_b7_eval_batch_1"]


def real(sample, name, folder="default/train"):
    return example_of(
        read_npz(sample / f"npz/layout/xla/{folder}/{name}.npz").sampled(1000), CONFIG
    )


def scores(network, example):
    return score([network], [example], np.inf)[0][0]


def tau(example, said):
    counts = example.configs.counts
    return tau_between(said.repeat(counts), example.runtime.repeat(counts))


def test_an_untrained_network_ranks_like_the_rules(sample):
    searched = [real(sample, name) for name in FOUR]
    network = network_for(searched[0], CONFIG)
    assert np.mean([tau(each, scores(network, each)) for each in searched]) > 0.52
    uniform = real(sample, "unet_3d.4x4.bf16", "random/valid")
    assert tau_between(scores(network, uniform), rule_scores(uniform)["padding"]) > 0.7


@pytest.fixture(scope="module")
def without_alexnet(sample):
    return trained_on([real(sample, name) for name in FOUR[1:3]], CONFIG, 250)


def test_a_network_fits_its_graphs_in_units_of_time_and_ranks_another(sample, without_alexnet):
    unseen, *seen = (real(sample, name) for name in FOUR[:3])
    for example in seen:
        said = scores(without_alexnet, example)
        assert tau(example, said) > 0.62
        assert 0.5 < said.std() / np.log(example.runtime).std() < 2
    assert tau(unseen, scores(without_alexnet, unseen)) > 0.65


def test_the_fastest_beats_two_copies_of_the_slowest(sample, without_alexnet):
    whole = read_npz(sample / f"npz/layout/xla/default/train/{FOUR[0]}.npz")
    rows = np.array([whole.runtime.argmin(), whole.runtime.argmax(), whole.runtime.argmax()])
    three = example_of(
        replace(whole, configs=whole.configs.take(rows), runtime=whole.runtime[rows]), CONFIG
    )
    assert scores(without_alexnet, three).argmin() == three.runtime.argmin()


def planted_copies(graph):
    """Runtime is what is copied between sites. The graph is walked here, not by the product."""
    configs, operands = graph.configs, {}
    layouts, site_of = configs.expand(), {row: i for i, row in enumerate(configs.nodes.tolist())}
    for consumer, operand in graph.edges.tolist():
        operands.setdefault(consumer, []).append(operand)
    copied = np.zeros(len(configs))
    for row, site in site_of.items():
        data = [n for n in operands[row] if graph.opcode[n] != opcodes.ID["get-tuple-element"]]
        if graph.opcode[row] != opcodes.DOT or len(data) != 1:  # an activation times a weight
            continue
        node, axis, hops = data[0], layouts[:, site, 6], 0
        while node not in site_of and hops < 4:
            if graph.opcode[node] == opcodes.ID["transpose"]:
                axis = np.where(axis >= 0, graph.node_feat[node, 31:37].astype(int)[axis], -1)
            elif not opcodes.PRESERVES_LAYOUT[graph.opcode[node]]:
                break
            node, hops = min(operands[node], key=lambda n: (n not in site_of, -n)), hops + 1
        if node in site_of:
            made = layouts[:, site_of[node], 0]
            copied += graph.node_feat[node, 28] * ((made != axis) & (made >= 0) & (axis >= 0))
    return replace(graph, runtime=1 + copied / copied.max())


@pytest.mark.parametrize("search", ["default", "random"])
def test_copies_that_are_planted_in_real_transformers_are_learnt(sample, search):
    graph = read_npz(next(sample.glob(f"npz/layout/nlp/{search}/test/*.npz")))
    rng, counts = np.random.default_rng(0), graph.configs.option_counts
    drawn = replace(
        graph.configs,
        choices=rng.integers(
            counts[:, None], size=(len(counts), len(graph.configs)), dtype=np.uint8
        ),
    )
    example = example_of(planted_copies(replace(graph, configs=drawn)), CONFIG)
    seen, unseen = (example.take(np.arange(i, len(example.configs), 2)) for i in range(2))
    said = scores(trained_on([seen], CONFIG, 100), unseen)
    assert np.corrcoef(said, np.log(unseen.runtime))[0, 1] > 0.9


def test_corrections_from_few_graphs_count_in_part_on_new_shapes():
    known, new = (example_of(graph_from_arrays(layout_arrays(seed)), CONFIG) for seed in (0, 1))
    untrained, cautious = (trained_on([known], CONFIG, steps) for steps in (0, 30))
    bold = trained_on([known], configured("model.caution=0"), 30)
    np.testing.assert_allclose(scores(cautious, known), scores(bold, known), atol=1e-4)
    moved = [np.abs(scores(n, new) - scores(untrained, new)).mean() for n in (cautious, bold)]
    assert 0 < moved[0] < moved[1] / 5


@pytest.mark.parametrize(("graphs", "strength"), [(1, 1 / 126), (5, 0.5), (25, 1)])
def test_strength_grows_with_the_number_of_distinct_graphs(graphs, strength):
    shrinkage = Shrinkage.of([np.array([i]) for i in range(graphs)] * 2, 5)
    assert shrinkage.strength({-1: 1}) == pytest.approx(strength)
    assert shrinkage.strength({0: 1}) == pytest.approx(1)


def test_a_coefficient_that_has_sunk_still_gets_a_gradient():
    example = example_of(graph_from_arrays(layout_arrays()), CONFIG)
    network = network_for(example, CONFIG)
    bias = network.heads[0][-1].bias
    torch.nn.init.constant_(bias, -4)
    batch = network.collator().collate([example], np.inf)
    values = [network.train(mode)(batch) for mode in (True, False)]
    torch.testing.assert_close(*values, rtol=0, atol=0)
    felt, plain = (torch.autograd.grad(each.sum(), bias)[0][0] for each in values)
    assert felt > 1000 * plain > 0
