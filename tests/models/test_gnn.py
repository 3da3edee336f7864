from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.tangles import dense, hub
from pipeline.demo import programs
from pipeline.formats.npz import graph_from_arrays, read_npz
from pipeline.graph.states import Budget
from pipeline.models.gnn.plain import plain_scores
from pipeline.models.inference import score
from tests.builders import layout_arrays, with_configs
from tests.networks import configured, example_of, format_1_example, network_for


def prepared(graph, *overrides, featurized=example_of):
    config = configured("model.width=16", "model.dropout=0", *overrides)
    example = featurized(graph, config)
    network = network_for(example, config)
    torch.nn.init.normal_(network.opcode.weight)
    heads = [*network.heads, *([network.pooled_head] if network.options.pooled else [])]
    for head in heads:  # they start at 0, which would hide everything before them
        torch.nn.init.normal_(head[-1].weight, std=0.1)
    return network.eval(), example


def assert_equal_to_plain(network, example):
    direction = torch.randn(len(example.configs), dtype=torch.float64)
    of_copies = () if example.sites.producers else ("copies", "heads.2", "to_pooled.2")
    used = [each for name, each in network.named_parameters() if not name.startswith(of_copies)]
    results = []
    for scores in (
        network(network.collator().collate([example], np.inf)),
        plain_scores(network, example),
    ):
        gradients = torch.autograd.grad(scores @ direction, used)
        results.append((scores, torch.cat([each.flatten() for each in gradients])))
    (shared, shared_gradient), (plain, plain_gradient) = results
    assert plain.std() > 1e-4
    torch.testing.assert_close(shared, plain, rtol=0, atol=1e-6)
    torch.testing.assert_close(shared_gradient, plain_gradient, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("family", [programs.cnn, programs.transformer])
@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["model.operand_messages=true", "prune.link=true", "model.rounds=3"],
        ["model.attention=false", "prune=none"],
        ["model.rounds=0", "prune.hops=0"],
        ["model.pooled=0"],
    ],
)
def test_shared_states_equal_the_plain_computation(tied, family, overrides):
    graph = graph_from_arrays(layout_arrays(tied=tied, family=family, sites=33, search="default"))
    assert_equal_to_plain(*prepared(graph, *overrides))


def test_shared_states_equal_the_plain_computation_on_a_real_graph(sample):
    graph = read_npz(sample / "npz/layout/xla/default/train/resnet50.8x8.fp16.npz")
    assert_equal_to_plain(*prepared(graph.sampled(60)))


def test_sites_whose_columns_read_other_sites_equal_the_plain_computation():
    graph = graph_from_arrays(layout_arrays(tied=False, sites=33))
    assert_equal_to_plain(*prepared(graph, featurized=format_1_example))


def test_graphs_in_one_batch_score_as_they_do_alone():
    kinds = [(programs.cnn, 40), (programs.transformer, 7), (programs.cnn, 25)]
    graphs = [
        graph_from_arrays(layout_arrays(seed, family=family, configs=configs))
        for seed, (family, configs) in enumerate(kinds)
    ]
    network, _ = prepared(graphs[0], "model.caution=0")
    examples = [example_of(graph, configured()) for graph in graphs]
    together = network(network.collator().collate(examples, np.inf))
    alone = torch.cat([plain_scores(network, example) for example in examples])
    torch.testing.assert_close(together, alone, rtol=0, atol=1e-6)


def test_a_new_graph_with_its_searched_file_scores_as_in_the_plain_computation():
    network, _ = prepared(graph_from_arrays(layout_arrays()))
    uniform, searched = (
        example_of(graph_from_arrays(layout_arrays(family=programs.cnn, search=s)), configured())
        for s in ("random", "default")
    )
    example = replace(uniform, searched=searched)
    assert example.paired and network.strengths(example).max() < 1
    plain = plain_scores(network, example).detach()
    np.testing.assert_allclose(score([network], [example], np.inf)[0][0], plain, atol=1e-6)


def test_attention_that_reaches_its_limit_has_the_plain_gradient():
    network, example = prepared(graph_from_arrays(layout_arrays()))
    for block in network.blocks:
        torch.nn.init.constant_(block.log_temperature, -5)
    assert_equal_to_plain(network, example)


@pytest.mark.parametrize(("graph", "small"), [(hub, 60), (partial(dense, nodes=500), 2000)])
def test_the_work_grows_with_the_graph_and_not_with_its_square(graph, small):
    def work(size):
        network, example = prepared(graph(size))
        blocks = list(network.collator().blocks(example, 2**25))
        rounds = [
            step for block in blocks for each in block.branches.values() for step in each.rounds
        ]
        copies = sum(len(block.copies.part) for block in blocks if block.copies)
        return copies + sum(int(step.received.sum()) for step in rounds)

    assert work(10 * small) < 15 * work(small)


def test_messages_that_are_made_a_few_at_a_time_give_the_same_scores():
    network, example = prepared(dense(30_000, nodes=300))
    ((_, piece),) = network.collator().pieces(example, 2**25)
    assert len(piece.rounds[0].messages.blocks) > 1
    roomy, tight = (score([network], [example], memory)[0] for memory in (np.inf, 2**25))
    np.testing.assert_allclose(tight, roomy, atol=1e-6, rtol=0)


def test_repeated_layers_add_no_states():
    def states(sites):
        graph = graph_from_arrays(layout_arrays(sites=sites, configs=300))
        network, example = prepared(graph)
        return network.collator().indexers(example)[0].index(Budget()).last.size

    assert states(440) < 3 * states(44)
    assert states(1760) < 1.5 * states(440)


@pytest.mark.parametrize("tied", [True, False])
def test_the_memory_budget_does_not_change_the_scores(tied):
    network, example = prepared(graph_from_arrays(layout_arrays(tied=tied)))
    roomy = score([network], [example], np.inf)[0]
    for memory in (1, 300_000):
        assert len(list(network.collator().pieces(example, memory))) > 4
        np.testing.assert_allclose(score([network], [example], memory)[0], roomy, atol=1e-6, rtol=0)


@pytest.mark.parametrize(("attention", "pooled"), [(True, 0), (False, 8), (False, 0)])
def test_only_attention_and_the_pooled_head_let_a_config_see_the_others(attention, pooled):
    graph = graph_from_arrays(layout_arrays())
    overrides = [f"model.attention={attention}", f"model.pooled={pooled}"]
    overrides.append("featurize.groups.frequency=false")
    network, example = prepared(graph, *overrides)
    alone = example_of(
        graph_from_arrays(with_configs(layout_arrays(), [0])), configured(*overrides)
    )
    together, apart = (score([network], [e], np.inf)[0][0] for e in (example, alone))
    is_same = np.allclose(together[graph.configs.merged()[1][0]], apart, atol=1e-6, rtol=0)
    assert is_same != bool(attention or pooled)


def test_with_no_strength_a_trained_network_is_the_untrained_model():
    graph = graph_from_arrays(layout_arrays())
    network, example = prepared(graph, "model.strength_on_new_nodes=0")
    network.inputs.seen.clear()
    untrained = network_for(example, configured("model.width=16"))
    scores = score([network], [example], np.inf)[0]
    np.testing.assert_allclose(scores, score([untrained], [example], np.inf)[0], atol=1e-9)


def test_node_costs_add_up_to_the_score_before_the_pooled_head():
    network, example = prepared(graph_from_arrays(layout_arrays()), "model.pooled=0")
    costs = network.node_costs(example, np.array([3, 0]), 200_000)
    expected = score([network], [example], np.inf)[0][0, [3, 0]]
    np.testing.assert_allclose(np.log1p(costs.sum(axis=1)), expected, atol=1e-6)
