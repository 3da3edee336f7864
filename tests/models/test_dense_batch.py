import numpy as np
import pytest
import torch

from pipeline.formats.npz import graph_from_arrays
from pipeline.models import dense_batch
from pipeline.models.inference import score_examples
from tests.builders import layout_arrays, tile_arrays
from tests.models.published.builders import REPEATING, build_network
from tests.networks import example_of, train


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
    def compute(deduplicate):
        network, example, _ = build_network(
            *overrides, "model.width=16", f"model.deduplicate={deduplicate}", graph=REPEATING
        )
        torch.manual_seed(0)
        rows = []
        network.node_scaler.register_forward_hook(lambda _, x, y: rows.append(len(y)))
        scores = network(network.collator().collate([example], np.inf))
        (scores * torch.arange(len(scores))).sum().backward()
        gradient = torch.cat([weight.grad.flatten() for weight in network.parameters()])
        return scores, gradient / gradient.abs().max(), sum(rows)

    (*once, little), (*plain, plenty) = compute(True), compute(False)
    torch.testing.assert_close(once, plain, rtol=1e-4, atol=1e-4)
    assert plain[0].std() > 1e-3 * plain[0].abs().mean() and little < plenty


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
    def train_one_step(memory, part, *more):
        monkeypatch.setattr(dense_batch, "MICROBATCH_BYTES", part)
        exact = "model.width=16", "train.precision=float32"
        network, example, config = build_network(*overrides, *exact, *more)
        monkeypatch.setattr(type(config), "memory", memory)
        train(network, [example], config, 1)
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.nbytes), id):
            network.train()(network.collator().collate([example], np.inf))
        return [weight.grad for weight in network.parameters()], sum(kept)

    torch.testing.assert_close(
        train_one_step(1000, 2**16)[0], train_one_step(np.inf, 2**16)[0], rtol=0, atol=0
    )
    same = [] if overrides == ["model=baseline"] else ["model.dropout=0"]
    (whole, plenty), (cut, little) = (
        train_one_step(np.inf, np.inf, *same),
        train_one_step(1000, 2**16, *same),
    )
    torch.testing.assert_close(cut, whole, rtol=1e-2, atol=1e-5)
    assert little < plenty / 4


@pytest.mark.parametrize(
    "overrides",
    [["model=shared"], ["model=tgraph"], ["model=baseline"], ["model=baseline", "model.join=late"]],
)
def test_a_kernel_scores_the_same_alone_as_beside_others(overrides):
    graphs = [graph_from_arrays(tile_arrays(seed, configs=5 + 9 * seed)) for seed in range(4)]
    network, _, config = build_network(*overrides, "model.width=16", graph=graphs[3])
    examples = [example_of(graph, config) for graph in graphs]
    for example, together in zip(
        examples, score_examples([network], examples, np.inf), strict=True
    ):
        np.testing.assert_allclose(
            together, score_examples([network], [example], 1)[0], atol=1e-4, rtol=1e-4
        )
        assert together.std() > 0


@pytest.mark.parametrize("model", ["baseline", "gst"])
def test_option_frequencies_do_not_depend_on_the_memory(model, monkeypatch):
    graph = graph_from_arrays(layout_arrays(configs=150, search="default"))
    overrides = f"model={model}", "model.width=8", "featurize=default"
    network, example, _ = build_network(*overrides, graph=graph)
    config_bytes = network.collator().footprint.config_bytes(example)
    monkeypatch.setattr("pipeline.models.network._COUNTED_TOGETHER_BYTES", 60 * config_bytes)

    def score(examples, memory):
        return np.concatenate(score_examples([network], examples, memory), axis=1)

    # A stored bundle has always counted within the runs that fit in the default memory.
    runs = np.split(np.arange(len(example.configs)), [60, 120])
    expected = score([example.take(rows) for rows in runs if len(rows)], np.inf)
    for memory in (25 * config_bytes, np.inf):
        np.testing.assert_allclose(score([example], memory), expected, rtol=1e-4, atol=1e-5)
