from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeline.demo import programs
from pipeline.formats.npz import graph_from_arrays, read_npz
from pipeline.models.gnn.plain import plain_scores
from pipeline.models.inference import score_examples
from tests.builders import layout_arrays, with_configs
from tests.models.gnn.builders import build_network
from tests.networks import configured, example_of, format_1_example, network_for


def assert_equal_to_plain(network, example):
    direction = torch.randn(len(example.configs), dtype=torch.float64)
    of_copies = () if example.sites.producers else ("copies", "heads.2", "to_pooled.2")
    used = [weight for name, weight in network.named_parameters() if not name.startswith(of_copies)]
    results = []
    for scores in (
        network(network.collator().collate([example], np.inf)),
        plain_scores(network, example),
    ):
        gradients = torch.autograd.grad(scores @ direction, used)
        results.append((scores, torch.cat([gradient.flatten() for gradient in gradients])))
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
    assert_equal_to_plain(*build_network(graph, *overrides))


def test_shared_states_equal_the_plain_computation_on_a_real_graph(sample):
    graph = read_npz(sample / "npz/layout/xla/default/train/resnet50.8x8.fp16.npz")
    assert_equal_to_plain(*build_network(graph.sample_configs(60)))


def test_sites_whose_columns_read_other_sites_equal_the_plain_computation():
    graph = graph_from_arrays(layout_arrays(tied=False, sites=33))
    assert_equal_to_plain(*build_network(graph, featurize=format_1_example))


def test_a_new_graph_with_its_searched_file_scores_as_in_the_plain_computation():
    network, _ = build_network(graph_from_arrays(layout_arrays()))
    uniform, searched = (
        example_of(graph_from_arrays(layout_arrays(family=programs.cnn, search=s)), configured())
        for s in ("random", "default")
    )
    example = replace(uniform, searched=searched)
    assert example.paired and network.strengths(example).max() < 1
    plain = plain_scores(network, example).detach()
    np.testing.assert_allclose(score_examples([network], [example], np.inf)[0][0], plain, atol=1e-6)


def test_attention_that_reaches_its_limit_has_the_plain_gradient():
    network, example = build_network(graph_from_arrays(layout_arrays()))
    for block in network.blocks:
        torch.nn.init.constant_(block.log_temperature, -5)
    assert_equal_to_plain(network, example)


@pytest.mark.parametrize(("attention", "pooled"), [(True, 0), (False, 8), (False, 0)])
def test_only_attention_and_the_pooled_head_let_a_config_see_the_others(attention, pooled):
    graph = graph_from_arrays(layout_arrays())
    overrides = [f"model.attention={attention}", f"model.pooled={pooled}"]
    overrides.append("featurize.groups.frequency=false")
    network, example = build_network(graph, *overrides)
    alone = example_of(
        graph_from_arrays(with_configs(layout_arrays(), [0])), configured(*overrides)
    )
    together, apart = (score_examples([network], [e], np.inf)[0][0] for e in (example, alone))
    is_same = np.allclose(
        together[graph.configs.merge_duplicates()[1][0]], apart, atol=1e-6, rtol=0
    )
    assert is_same != bool(attention or pooled)


def test_with_no_strength_a_trained_network_is_the_untrained_model():
    graph = graph_from_arrays(layout_arrays())
    network, example = build_network(graph, "model.strength_on_new_nodes=0")
    network.inputs.seen.clear()
    untrained = network_for(example, configured("model.width=16"))
    scores = score_examples([network], [example], np.inf)[0]
    np.testing.assert_allclose(scores, score_examples([untrained], [example], np.inf)[0], atol=1e-9)
