"""Seeded floors on accuracy. They lie well below what docs/results.md reports."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeline.demo import programs
from pipeline.formats.npz import graph_from_arrays, read_npz
from pipeline.graph import opcodes
from pipeline.models.gnn.shrinkage import STRENGTHS, choose_strength
from pipeline.models.gnn.untrained import untrained_scores as untrained_with
from pipeline.models.inference import mean_scores, score_examples
from pipeline.models.registry import model_settings
from pipeline.models.rules import padding
from pipeline.models.serialization import change_description, from_bytes, to_bytes
from pipeline.support.arrays import tau_between
from tests.builders import layout_arrays
from tests.networks import configured, example_of, network_for, storable, trained_on

CONFIG = configured()
FOUR = ["alexnet_train_batch_32", "resnet50.8x8.fp16", "unet3d", "efficientnet_b7_eval_batch_1"]


def untrained(example):
    return untrained_with(example, CONFIG.prior)


def real(sample, name, folder="default/train"):
    return example_of(
        read_npz(sample / f"npz/layout/xla/{folder}/{name}.npz").sample_configs(1000), CONFIG
    )


def scores(network, example):
    return score_examples([network], [example], np.inf)[0][0]


def tau(example, said):
    counts = example.configs.counts
    return tau_between(said.repeat(counts), example.runtime.repeat(counts))


def test_an_untrained_network_ranks_like_the_rules(sample):
    searched = [real(sample, name) for name in FOUR]
    network = network_for(searched[0], CONFIG)
    assert np.mean([tau(each, scores(network, each)) for each in searched]) > 0.52
    uniform = real(sample, "unet_3d.4x4.bf16", "random/valid")
    assert tau_between(scores(network, uniform), padding(uniform)) > 0.7


@pytest.fixture(scope="module")
def without_alexnet(sample):
    return trained_on([real(sample, name) for name in FOUR[1:3]], CONFIG, 250)


def test_a_network_fits_its_graphs_in_units_of_time_and_ranks_another(sample, without_alexnet):
    unseen, *seen = (real(sample, name) for name in FOUR[:3])
    for example in seen:
        said = scores(without_alexnet, example)
        assert tau(example, said) > tau(example, untrained(example)) + 0.04
        assert 0.5 < said.std() / np.log(example.runtime).std() < 2
    assert tau(unseen, scores(without_alexnet, unseen)) > tau(unseen, untrained(unseen)) - 0.03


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


def made_up(seed, family, **more):
    return example_of(graph_from_arrays(layout_arrays(seed, family=family, **more)), CONFIG)


def test_training_helps_a_known_architecture_and_does_not_harm_a_new_one():
    """The known one has a quirk that does not carry over: its runtimes are inverted."""
    sizes = [made_up(seed, programs.transformer, configs=200) for seed in range(9)]
    sizes = [replace(each, runtime=1 / each.runtime) for each in sizes]
    others = [made_up(seed, programs.cnn, configs=200) for seed in range(4)]
    network = trained_on(sizes[:6], configured("model.width=32"), 100)

    def gain(examples):
        return np.mean([tau(e, scores(network, e)) - tau(e, untrained(e)) for e in examples])

    assert gain(sizes[6:]) > 0.3
    assert gain(others) > -0.02
    network.settings = replace(network.settings, caution=0)  # without shrinkage it would do harm
    assert gain(others) < -0.05


def test_the_untrained_baseline_is_the_network_before_training():
    uniform = made_up(0, programs.cnn, configs=300)
    paired = replace(uniform, searched=made_up(0, programs.cnn, configs=300, search="default"))
    network = network_for(uniform, CONFIG)
    for example in (uniform, paired):
        assert tau_between(scores(network, example), untrained(example)) > 0.995
    assert tau_between(untrained(paired), untrained(uniform)) < 0.98


def test_a_network_that_never_saw_an_architecture_sits_it_out():
    graphs = [made_up(0, family) for family in (programs.cnn, programs.transformer)]
    networks = [trained_on([graph], CONFIG, 5) for graph in graphs]
    for network, graph, said in zip(
        networks, graphs, mean_scores(networks, graphs, np.inf), strict=True
    ):
        np.testing.assert_array_equal(said.scores, scores(network, graph))
        assert said.familiarity == 1


def test_a_network_counts_by_its_vote():
    graph = made_up(0, programs.cnn)
    whole, fold = (trained_on([graph], CONFIG, steps) for steps in (3, 9))
    fold = from_bytes(
        change_description(to_bytes(storable(fold, CONFIG)), {}, vote=1 / 3), fold.device
    ).network
    (said,) = mean_scores([whole, fold], [graph], np.inf)
    np.testing.assert_allclose(said.scores, (3 * scores(whole, graph) + scores(fold, graph)) / 4)


def test_the_strength_on_new_nodes_follows_the_evidence():
    helps = 0.02 * np.array(STRENGTHS)
    options = model_settings(CONFIG.model)
    found = [choose_strength(options, [helps] * n) for n in (0, 3, 30, 300)]
    assert found == [0.1, 0.1, 0.4, 1]
    assert choose_strength(options, [-5 * helps] * 3) == 0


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
