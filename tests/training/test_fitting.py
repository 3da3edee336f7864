from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

from pipeline import InputError
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph.metrics import kendall_tau, ranking_of
from pipeline.models.inference import score_examples
from pipeline.training.batches import Batches, Supervised, TrainingGraph
from pipeline.training.losses import ranking_objective
from pipeline.training.muon import orthogonalise
from tests.builders import layout_arrays, tile_arrays
from tests.networks import (
    configured,
    example_of,
    network_for,
    train,
    trained_on,
    training_graphs,
)
from tests.second_device import second_device

MODELS = ["shared", "tgraph", "baseline", "gst"]
KINDS = {"layout": layout_arrays, "tile": tile_arrays}


def prepared(model, kind, *overrides, graphs=2):
    config = configured(f"model={model}", "model.width=16", *overrides)
    examples = [example_of(graph_from_arrays(KINDS[kind](seed)), config) for seed in range(graphs)]
    return network_for(examples[0], config), examples, config


def gradient(model, kind, *overrides):
    network, examples, config = prepared(model, kind, *overrides, graphs=4)
    train(network, examples, config, 1)
    return torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", MODELS)
def test_checkpointing_leaves_gradients_unchanged(model, kind):
    plain = gradient(model, kind)
    assert plain.abs().max() > 0
    torch.testing.assert_close(gradient(model, kind, "train.checkpointing=true"), plain)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", MODELS)
def test_accumulating_two_graphs_equals_one_step_over_both(model, kind):
    same = ["model.dropout=0"] * (model != "baseline")
    together = gradient(model, kind, *same, f"train.{kind}.graphs=2")
    apart = gradient(model, kind, *same, f"train.{kind}.graphs=1", "train.accumulate=2")
    torch.testing.assert_close(apart, together, atol=2e-5, rtol=1e-3)
    assert not torch.allclose(gradient(model, kind, *same, f"train.{kind}.graphs=1"), together)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("model", "overrides"),
    [
        ("shared", ["train.{}.loss=hinge"]),
        ("shared", ["train.{}.loss=listmle"]),
        ("shared", ["train.precision=bfloat16"]),
        ("tgraph", []),
        ("baseline", []),
        ("baseline", ["model.join=late"]),
        ("baseline", ["model.convolution=gcn"]),
        ("baseline", ["model.convolution=sage", "model.segment_size=100"]),
        ("gst", ["model.segment_size=60"]),
    ],
)
def test_every_model_learns_a_graph(model, overrides, kind):
    settings = [
        each.format(kind)
        for each in [
            *overrides,
            "train.{}.learning_rate=0.01",
            "train.{}.graphs=1",
            "train.{}.configs=32",
        ]
    ]
    network, examples, config = prepared(model, kind, *settings, graphs=1)
    train(network, examples, config, 120)
    scores = score_examples([network], examples, np.inf)[0][0]
    # Beside the summed nodes, raw tile sizes that join late are all but lost on the head.
    least = 0.25 if kind == "tile" and "model.join=late" in overrides else 0.5
    assert kendall_tau(ranking_of(scores, 0), examples[0].runtime) > least


@pytest.mark.parametrize("model", ["shared", "gst"])
def test_a_resumed_fit_ends_as_an_undisturbed_one(model, tmp_path):
    def fitted(checkpoint, steps_left):
        network, examples, config = prepared(
            model, "layout", *["model.segment_size=30"] * (model == "gst")
        )
        left, loss = iter(range(steps_left)), ranking_objective(config.train.layout)
        history = train(
            network,
            examples,
            replace(config, checkpoint_seconds=0),
            10,
            checkpoint=checkpoint,
            objective=lambda *a: (next(left), loss(*a))[1],
        )
        return history.losses, network.state_dict()

    with pytest.raises(StopIteration):
        fitted(tmp_path / "checkpoint", 6)
    torch.testing.assert_close(fitted(tmp_path / "checkpoint", 4), fitted(None, 10), rtol=0, atol=0)
    (tmp_path / "checkpoint").write_bytes(b"damaged")
    torch.testing.assert_close(
        fitted(tmp_path / "checkpoint", 10), fitted(None, 10), rtol=0, atol=0
    )


def test_a_loss_that_is_not_finite_stops_training():
    network, examples, config = prepared("baseline", "layout", "train.layout.learning_rate=1e30")
    with pytest.raises(InputError, match=r"not finite at step \d.*learning_rate"):
        train(network, examples, config, 9)


@pytest.mark.parametrize(("memory_mb", "warnings"), [(8, 1), (384, 0)])
def test_a_graph_that_gets_fewer_configs_to_fit_the_budget_is_reported(memory_mb, warnings):
    config = configured(f"memory_mb={memory_mb}")
    example = example_of(graph_from_arrays(layout_arrays(tied=False, configs=400)), config)
    with mock.patch("pipeline.training.fitting.log") as log:
        trained_on([example], config, 3)
    assert log.warning.call_count == warnings
    for (_, _, cut, _), _ in log.warning.call_args_list:
        assert 2 <= int(cut.split()[3]) < len(example.configs)


def test_a_checkpoint_that_a_smaller_budget_cut_is_not_resumed(tmp_path):
    def steps_taken(memory_mb, *overrides):
        config, taken = configured(f"memory_mb={memory_mb}", "checkpoint_seconds=0", *overrides), []
        example = example_of(graph_from_arrays(layout_arrays(tied=False, configs=400)), config)
        network = network_for(example, config)
        train(network, [example], config, 2, checkpoint=tmp_path / "saved", after_step=taken.append)
        return len(taken)

    assert [steps_taken(8), steps_taken(8)] == [2, 0]
    assert [steps_taken(8, "train.checkpointing=true") for _ in range(2)] == [2, 0]
    assert [steps_taken(384), steps_taken(8)] == [2, 0]


def test_muon_gives_every_direction_a_like_step():
    gradient = torch.randn(2, 48, 16) * torch.logspace(0, -1.5, 16)
    values = torch.linalg.svdvals(orthogonalise(gradient))
    assert 0.6 < values.min() < values.max() < 1.3


def test_the_graphs_in_training_change_gradually():
    network, (example,), config = prepared("shared", "layout", graphs=1)
    collator = mock.Mock(device=network.device, **{"collate.return_value": None})
    graphs = training_graphs([example] * 160)
    batches, made = Batches(graphs, collator, "layout", config.train, 0, 6e7, 1200), []
    for step in range(600):
        batches.draw(step)
        made.append(collator.collate.call_count)
    assert np.bincount(made).max() <= 2 * config.train.layout.reuse


def test_with_many_graphs_each_plan_still_serves_several_steps():
    network, (example,), config = prepared("shared", "layout", graphs=1)
    visited, recipe = [], config.train.layout
    loads = [partial(lambda i: visited.append(i) or Supervised(example), i) for i in range(80)]
    collator = mock.Mock(wraps=network.collator(), device=network.device)
    draws = 80 // recipe.graphs * recipe.reuse
    batches = Batches(
        list(map(TrainingGraph, loads)), collator, "layout", config.train, 0, 6e7, draws
    )
    for number in range(draws):
        batches.draw(number)
    assert collator.collate.call_count == 80 // recipe.graphs
    assert sorted(visited) == list(range(80))


def test_graphs_are_visited_as_often_as_they_are_due():
    network, (example,), config = prepared("shared", "layout", "train.layout.reuse=2", graphs=1)
    visited = []
    graphs = [
        TrainingGraph(partial(lambda i: visited.append(i) or Supervised(example), i), visits=due)
        for i, due in enumerate((1, 1, 6))
    ]
    collator = mock.Mock(device=network.device, **{"collate.return_value": None})
    batches = Batches(graphs, collator, "layout", config.train, 0, 3e7, 1200)
    for number in range(1200):
        batches.draw(number)
    np.testing.assert_allclose(np.bincount(visited) / 600, [1 / 8, 1 / 8, 6 / 8], atol=0.03)


def test_graphs_that_do_not_fit_together_go_in_turn_and_teach_the_same():
    def trained(memory_mb):
        config = configured("model.width=16", f"memory_mb={memory_mb}")
        arrays = [layout_arrays(seed, configs=20 + 9 * seed) for seed in range(8)]
        examples = [example_of(graph_from_arrays(each), config) for each in arrays]
        network = trained_on(examples, config, 3)
        graphs = training_graphs(examples)
        batches = Batches(graphs, network.collator(), "layout", config.train, 0, config.memory, 3)
        return (
            max(len(list(batches.draw(step))) for step in range(3)),
            batches.cut_to,
            score_examples([network], examples[:1], np.inf)[0],
        )

    (one, _, together), (several, were_cut, apart) = trained(384), trained(10)
    assert one == 1 < several and not were_cut
    np.testing.assert_allclose(together, apart, atol=1e-4)


@pytest.mark.parametrize(
    ("switch", "steps", "ends_as_after"),
    [("keep_best=false", 80, 80), ("keep_best=true", 80, 10), ("patience=2", 30, 30)],
)
def test_validation_is_followed_and_chooses_only_if_asked(switch, steps, ends_as_after):
    """The validation graph gets worse with every look, as its labels are set just before each."""
    network, (example,), config = prepared(
        "shared", "layout", f"train.validation.{switch}", graphs=1
    )
    said = []

    def validation_graph():
        said.append(score_examples([network], [example], np.inf)[0][0])
        return replace(example, runtime=said[-1] * (1 if len(said) == 1 else -1) + 99)

    history = train(network, [example], config, 80, validation_graphs=[validation_graph])
    assert len(history.losses) == steps and list(history.scores) == list(range(10, steps + 1, 10))
    assert history.scores[10] == pytest.approx(1)
    np.testing.assert_array_equal(
        score_examples([network], [example], np.inf)[0][0], said[ends_as_after // 10 - 1]
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", MODELS)
def test_scores_in_bfloat16_do_not_tie(model, kind):
    network, examples, config = prepared(model, kind)
    train(network, examples, config, 2)
    (exact,) = score_examples([network], examples[:1], np.inf)[0]
    with torch.autocast("cpu", torch.bfloat16):
        (halved,) = score_examples([network], examples[:1], np.inf)[0]
    assert len(set(halved)) >= 0.9 * len(set(exact)) > 9


@pytest.mark.parametrize(("model", "in_bfloat16"), [(m, m == "tgraph") for m in MODELS])
def test_only_tgraph_trains_in_bfloat16_unasked_and_no_cast_is_cached(model, in_bfloat16):
    seen = set()

    def note_autocast(*_):
        seen.add((torch.is_autocast_enabled("cpu"), torch.is_autocast_cache_enabled()))

    with second_device() as device:
        network, examples, config = prepared(model, "layout", f"device={device}")
        network.register_forward_pre_hook(note_autocast)
        train(network, examples, config, 1)
    assert seen == {(in_bfloat16, False)}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", MODELS)
def test_cuda_trains_and_scores_as_the_cpu_does(model, kind):
    network, examples, config = prepared(model, kind)
    train(network.cuda(), examples, config, 3)
    on_gpu = score_examples([network], examples, np.inf)
    for expected, found in zip(
        score_examples([network.cpu()], examples, np.inf), on_gpu, strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-3, rtol=1e-3)
