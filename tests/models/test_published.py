import numpy as np
import pytest
import torch

from pipeline.formats.npz import graph_from_arrays
from pipeline.models.inference import score
from tests.builders import layout_arrays, tile_arrays
from tests.networks import configured, example_of, network_for, train

GRAPH = graph_from_arrays(layout_arrays(configs=8))


def prepared(*overrides, graph=GRAPH, collection=None):
    config = configured(*overrides)
    example = example_of(graph, config)
    return network_for(example, config, collection), example, config


def gst(*overrides):
    network, example, config = prepared(
        "model=gst", "model.width=8", "model.segment_size=30", *overrides
    )
    return network, network.collator().collate([example], np.inf), config


def test_tgraph_has_the_published_parameter_counts():
    assert prepared("model=tgraph")[0].size == 215_013
    assert prepared("experiment=winner", collection="layout:nlp:default")[0].size == 215_013
    assert prepared("experiment=winner", collection="layout:nlp:random")[0].size == 460_577


def test_tgraph_scores_depend_on_the_batch():
    network, example, _ = prepared("model=tgraph", "model.width=16")
    network.eval()
    among, apart = (
        network(network.collator().collate([e], np.inf)) for e in (example, example.take([0, 1]))
    )
    assert not torch.allclose(among[:2], apart)


@pytest.mark.parametrize(
    "overrides",
    [["model=shared"], ["model=tgraph"], ["model=baseline"], ["model=baseline", "model.join=late"]],
)
def test_a_kernel_scores_the_same_alone_as_beside_others(overrides):
    graphs = [graph_from_arrays(tile_arrays(seed, configs=5 + 9 * seed)) for seed in range(4)]
    network, _, config = prepared(*overrides, "model.width=16", graph=graphs[3])
    examples = [example_of(graph, config) for graph in graphs]
    for example, together in zip(examples, score([network], examples, np.inf), strict=True):
        np.testing.assert_allclose(
            together, score([network], [example], 1)[0], atol=1e-4, rtol=1e-4
        )
        assert together.std() > 0


def test_gst_without_gradients_for_the_others_gives_the_full_score():
    network, batch, _ = gst("model.others=forward")
    assert len(batch.wanted) > 2
    partial = network(batch)
    full = network.eval()(batch)
    torch.testing.assert_close(partial, full)
    np.testing.assert_allclose(score([network], [batch.example], 1)[0][0], full.detach(), atol=1e-5)
    bias = network.head[-1].bias  # each segment with a gradient adds 1 to it per config
    gradients = [torch.autograd.grad(s.mean(), bias)[0].item() for s in (partial, full)]
    assert gradients == pytest.approx([1, len(batch.wanted)])


def test_the_gst_table_fills_up_to_the_full_score():
    network, batch, _ = gst("model.keep_stale=1")
    torch.manual_seed(0)
    first, *_, last = (network(batch) for _ in range(40))
    assert len(network.table) == len(batch.example.configs)
    full = network.eval()(batch)
    torch.testing.assert_close(last, full)
    assert not torch.allclose(first, full)


def test_stale_embedding_dropout_reweights_the_fresh_segment():
    network, batch, _ = gst("model.keep_stale=0.5")
    (gradient,) = torch.autograd.grad(network(batch).mean(), network.head[-1].bias)
    assert gradient.item() == pytest.approx(0.5 + 0.5 * len(batch.wanted))


def test_head_fine_tuning_leaves_the_trunk_alone():
    network, batch, config = gst()
    network.begin_step(0.95)
    before = {name: value.clone() for name, value in network.state_dict().items()}
    train(network, [batch.example], config, 2)
    changed = {
        name for name, value in network.state_dict().items() if not value.equal(before[name])
    }
    assert changed and all(name.startswith("head.") for name in changed)
