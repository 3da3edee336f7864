from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import gelu, leaky_relu, normalize

from pipeline.formats.npz import graph_from_arrays
from pipeline.models import dense_batch
from pipeline.models.inference import score
from pipeline.models.published import row_blocks, tgraph
from pipeline.models.published.history_table import HistoricalTable
from pipeline.training.monitoring import History, Validation
from tests.builders import layout_arrays, tile_arrays
from tests.networks import configured, example_of, network_for, train

GRAPH = graph_from_arrays(layout_arrays(configs=8))
REPEATING = graph_from_arrays(layout_arrays(configs=6, sites=90))
KERNEL = graph_from_arrays(tile_arrays())


def prepared(*overrides, graph=GRAPH, collection=None):
    config = configured(*overrides)
    example = example_of(graph, config)
    return network_for(example, config, collection), example, config


def gst(*overrides):
    network, example, config = prepared(
        "model=gst", "model.width=8", "model.segment_size=30", "model.dropout=0", *overrides
    )
    return network, network.collator().collate([example], np.inf), config


def test_tgraph_has_the_published_parameter_counts():
    assert prepared("model=tgraph")[0].size == 215_013
    assert prepared("experiment=winner", collection="layout:nlp:default")[0].size == 215_013
    assert prepared("experiment=winner", collection="layout:nlp:random")[0].size == 460_577


def test_the_winners_stem_starts_as_xaviers_and_its_tile_network_drops_out():
    first = prepared("model=tgraph")[0].blocks[0].linear
    assert first.weight.std().item() == pytest.approx((2 / (246 + 128)) ** 0.5, rel=0.02)
    assert (first.bias == 0.01).all()
    network, example, _ = prepared("experiment=winner", graph=KERNEL)
    assert all(block.attention.temperature == 0.5 for block in network.blocks)
    assert isinstance(network.config[-1], torch.nn.Linear)
    network.blocks.eval()
    batch = network.collator().collate([example], np.inf)
    assert not network(batch).equal(network(batch))


def dense(layers, x):
    for i, layer in enumerate(each for each in layers if isinstance(each, torch.nn.Linear)):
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
    network, example, _ = prepared("experiment=paper_baseline")
    (nodes, adjacency), body = baseline_inputs(network, example), network.body
    adjacency += torch.eye(len(nodes))
    adjacency /= adjacency.sum(0).sqrt() * adjacency.sum(1, keepdim=True).sqrt()
    sites = example.layouts.nodes
    assert [each[0].weight.shape for each in body.rounds] == [(32, 18 + 32)] * 2
    for layouts, found in zip(example.layouts.expand(), network(example), strict=True):
        config = torch.zeros(len(nodes), 18)
        config[sites] = 100 * (torch.tensor(layouts) + 1.0) / 6
        x = leaky_relu(dense([body.first, body.second], torch.cat([nodes, config], 1)), 0.2)
        for layer in body.rounds:
            x = x + leaky_relu(dense(layer, adjacency @ torch.cat([config, x], 1)), 0.2)
        pooled = [x.mean(0), normalize(x.sum(0), dim=0), normalize(x[sites].sum(0), dim=0)]
        torch.testing.assert_close(found, dense(network.head, torch.cat(pooled))[0])


def test_the_tile_baseline_equals_its_formula():
    network, example, _ = prepared("experiment=paper_baseline", graph=KERNEL)
    nodes, adjacency = baseline_inputs(network, example)
    configs = network.config_scaler(torch.tensor(example.tiles.bounds))
    assert configs.min() == 0 and configs.max() == pytest.approx(1)
    assert [layer.out_features for layer in network.body.rounds] == [64] * 3
    scores = network(network.collator().collate([example], np.inf))
    for config, found in zip(configs, scores, strict=True):
        x = torch.cat([nodes, config.expand(len(nodes), -1)], 1)
        for layer in network.body.rounds:
            x = normalize(leaky_relu(layer(torch.cat([adjacency @ x, x], 1)), 0.2))
        torch.testing.assert_close(found, dense(network.head, x.sum(0))[0])


def test_one_of_the_baselines_fixed_segments_gets_gradients_and_each_in_turn():
    network, example, _ = prepared("model=baseline", "model.segment_size=30")
    nodes = np.arange(len(example.opcode))
    example = replace(example, opcode=nodes // 30, first_alike=nodes)  # an opcode per segment
    reached = set()
    for _ in range(60):
        network.zero_grad()
        network(example).sum().backward()
        reached.add(network.opcode.weight.grad.any(dim=1).nonzero().item())
    assert reached == set(example.opcode.tolist()) and len(reached) > 2


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=tgraph", "model.dropout=0"],
        ["model=tgraph", "model.dropout=0", "model.attention=false", "featurize=default"],
        ["model=baseline"],
        ["model=baseline", "model.convolution=sage", "model.segment_size=200"],
        ["model=baseline", "model.join=late"],
        ["model=gst", "model.dropout=0", "model.others=gradient", "model.segment_size=150"],
    ],
)
def test_identical_nodes_are_computed_once_with_the_same_scores_and_gradients(overrides):
    def computed(deduplicate):
        network, example, _ = prepared(
            *overrides, "model.width=16", f"model.deduplicate={deduplicate}", graph=REPEATING
        )
        torch.manual_seed(0)
        rows = []
        network.node_scaler.register_forward_hook(lambda _, x, y: rows.append(len(y)))
        scores = network(network.collator().collate([example], np.inf))
        (scores * torch.arange(len(scores))).sum().backward()
        gradient = torch.cat([each.grad.flatten() for each in network.parameters()])
        return scores, gradient / gradient.abs().max(), sum(rows)

    (*once, little), (*plain, plenty) = computed(True), computed(False)
    torch.testing.assert_close(once, plain, rtol=1e-4, atol=1e-4)
    assert plain[0].std() > 1e-3 * plain[0].abs().mean() and little < plenty


@pytest.mark.parametrize("attention", ["true", "false"])
def test_tgraph_in_row_blocks_has_the_plain_forms_scores_and_gradients(attention, monkeypatch):
    network, example, _ = prepared(
        *("model=tgraph", "model.width=16", "model.dropout=0", f"model.attention={attention}"),
        graph=REPEATING,
    )
    batch = network.collator().collate([example], np.inf)

    def computed(*, bfloat16=False):
        with torch.autocast("cpu", enabled=bfloat16):
            scores = network(batch)
        loss = scores @ torch.linspace(-1, 2, len(scores))
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, network.parameters())])
        return scores, gradient / gradient.abs().max()

    monkeypatch.setattr(tgraph, "_FITS_IN_CACHE", 0)
    monkeypatch.setattr(row_blocks, "_BLOCK_BYTES", 3000)
    in_blocks, rounded = computed(), computed(bfloat16=True)
    monkeypatch.setattr(tgraph, "_FITS_IN_CACHE", np.inf)
    monkeypatch.setattr(tgraph, "_in_row_blocks", lambda *_: False)
    torch.testing.assert_close(in_blocks, computed(), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(rounded, computed(), rtol=0.02, atol=0.02)


def test_dropout_in_row_blocks_drops_its_share_and_the_same_values_in_both_passes():
    attention = tgraph.Attention(16, across=True)
    message, residual = (torch.randn(50, 40, width, requires_grad=True) for width in (16, 32))
    dropped = row_blocks.activate(attention, message, residual, 0.2)
    plain = gelu(attention(message) + residual) * (dropped != 0) / 0.8
    assert (dropped == 0).float().mean().item() == pytest.approx(0.2, abs=0.01)
    torch.testing.assert_close(dropped, plain)
    inputs, passed = [message, residual, *attention.parameters()], torch.randn_like(plain)
    found, expected = (torch.autograd.grad(y, inputs, passed) for y in (dropped, plain))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_the_published_optimisers():
    baseline, gst = (configured(f"experiment=paper_{name}").train for name in ("baseline", "gst"))
    assert [each.graphs_per_step("layout", 61) for each in (baseline, gst)] == [8, 32]
    network, example, config = prepared("model=baseline")
    train(network, [example], config, 1)
    norms = [each.grad.norm().item() for each in network.parameters()]
    assert max(norms) == pytest.approx(0.01 / 16, rel=0.01) and sum(norms) > 3 * max(norms)
    assert network.opcode.weight.grad[120].all()  # no node has it, so this is the L2 penalty


def test_gst_emphasises_opcodes_and_layouts_a_hundredfold():
    network, batch, _ = gst()
    network(batch).sum().backward()
    assert network.opcode.embedding_dim == 128 and network.map.in_features == 286
    for weights in (network.opcode_emphasis, network.config_emphasis):
        assert (weights == 100).all() and weights.grad is not None
    assert network.opcode_emphasis.grad.any()


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=baseline"],
        ["model=gst", "model.others=gradient"],
        ["model=tgraph"],
        ["model=tgraph", "model.attention=false"],
    ],
)
def test_saving_memory_keeps_fewer_activations_and_changes_no_result(overrides, monkeypatch):
    def trained(memory, part, *more):
        monkeypatch.setattr(dense_batch, "MICROBATCH_BYTES", part)
        exact = "model.width=16", "train.precision=float32"
        network, example, config = prepared(*overrides, *exact, *more)
        monkeypatch.setattr(type(config), "memory", memory)
        train(network, [example], config, 1)
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.nbytes), id):
            network.train()(network.collator().collate([example], np.inf))
        return [each.grad for each in network.parameters()], sum(kept)

    torch.testing.assert_close(trained(1000, 2**16)[0], trained(np.inf, 2**16)[0], rtol=0, atol=0)
    same = ["model.dropout=0"] * (overrides != ["model=baseline"])
    (whole, plenty), (cut, little) = trained(np.inf, np.inf, *same), trained(1000, 2**16, *same)
    torch.testing.assert_close(cut, whole, rtol=1e-2, atol=1e-5)
    assert little < plenty / 4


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
    assert network.table.nbytes == len(batch.example.configs) * (8 + 4 * len(batch.wanted))
    full = network.eval()(batch)
    torch.testing.assert_close(last, full)
    assert not torch.allclose(first, full)


def test_the_gst_table_keeps_within_the_budget_by_forgetting_the_oldest_configs():
    _, batch, _ = gst()
    table, unknown, values = HistoricalTable(), torch.zeros(3), torch.rand(6, 3)
    forgot = [table.put(batch.example.take([i]), values[[i]], 3 * 20) for i in range(6)]
    found, has_all = table.get(batch.example, unknown)
    assert forgot == [False] * 3 + [True] * 3 and table.nbytes <= 3 * 20 and not has_all
    assert found[3:].equal(values[3:]) and not found[:3].any()


def test_the_winners_checkpoints_are_chosen_on_all_configs_in_one_pass():
    network, example, config = prepared("experiment=winner", "model.width=8")
    assert config.train.validation.configs > 100_040  # the longest file's
    calls = []
    network.register_forward_hook(lambda *_: calls.append(1))
    Validation([lambda: example], config.train.validation).record(network, History(), np.inf)
    assert len(calls) == 1
    score([network], [example], np.inf)
    assert len(calls) == 1 + 10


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
