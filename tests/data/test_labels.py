"""What is learnt of a graph's labels, and how training uses it."""

import numpy as np
import pytest

from pipeline.data.dataset import open_dataset
from pipeline.data.labels import estimate_agreement
from pipeline.demo import costs, programs
from pipeline.engine.local import Workers
from pipeline.engine.runner import open_runner
from pipeline.ensemble.trial import Trial
from pipeline.workflows.graphs import GraphPreparer
from pipeline.workflows.plan import make_plan
from tests.builders import layout_arrays, save, with_configs
from tests.networks import configured

CONFIG = configured()


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    root, made = tmp_path_factory.mktemp("labels"), {}
    with pytest.MonkeyPatch.context() as patch:
        for name, copies in [("additive", 0), ("copies", 1000)]:
            patch.setattr(costs, "_COPY_WEIGHT", copies)
            made[name] = layout_arrays(3, configs=1500, family=programs.transformer)
    noisy = with_configs(made["additive"], np.arange(3000) % 1500)
    noise = np.random.default_rng(0).lognormal(
        0, np.log(made["additive"]["config_runtime"]).std(), 3000
    )
    made["noisy"] = noisy | {"config_runtime": noisy["config_runtime"] * noise}
    made["both"] = made["additive"]
    for number, name in enumerate(made):
        made[name] = made[name] | {"node_feat": made[name]["node_feat"].copy()}
        made[name]["node_feat"][0, 1] = number  # an unused column, so that they are not one graph
        save(root / f"layout/xla/default/train/{name}.npz", made[name])
    save(root / "layout/xla/random/train/both.npz", made["both"])
    with open_runner(root / "cache", Workers(1)) as runner:
        preparer = GraphPreparer(runner, CONFIG.ingest, CONFIG.readers)
        prepared = preparer.prepare(open_dataset(root).files)
    return {graph.file.id.removeprefix("layout:xla:"): graph for graph in prepared}


def test_effects_count_for_less_where_the_cost_is_mostly_copies(graphs):
    additive, copies = graphs["default:additive"], graphs["default:copies"]
    assert additive.additive_tau > 0.95 and copies.additive_tau < 0.65
    assert (additive.effects_weight, copies.effects_weight, copies.weight) == (1, 0, 1)


def test_noise_lowers_a_graphs_weight_but_not_the_worth_of_its_effects(graphs):
    noisy = graphs["default:noisy"]
    assert noisy.weight < 0.7 and noisy.additive_tau < 0.55 and noisy.effects_weight > 0.5


def trial_of(graphs, *overrides):
    config = configured(*overrides)
    prepared = {"network": {graph.file.path: graph for graph in graphs.values()}}
    training = list(graphs.values())
    trial = Trial(training=training, targets=[], validation=[], prepared=prepared, seed=0)
    return make_plan(config, [trial], None).trials[0]


def test_uniform_draws_stand_in_for_missing_random_files_in_their_graphs_fold(graphs):
    trial = trial_of(graphs)
    drawn = [graph for graph in trial.held_out if graph.uniform]
    assert sorted((g.file.path.stem, g.file.search) for g in drawn) == [
        ("additive", "random"),
        ("noisy", "random"),
    ]
    folds = {(g.file.family, fold) for fold, held_out in enumerate(trial.folds) for g in held_out}
    assert len(folds) == 4 and len(trial.held_out) == 7
    loaded = drawn[0].load()
    assert len(loaded.number) == CONFIG.train.uniform_draws and loaded.example.search_evidence == 0
    assert not any(g.uniform for g in trial_of(graphs, "train.uniform_draws=0").members[0].graphs)


def test_a_fold_network_visits_each_graph_as_often_as_one_without_folds(graphs):
    def visits_per_graph(out_of_fold):
        overrides = ["train.layout.epochs=4000", "train.layout.graphs=1", out_of_fold]
        return [m.steps / len(m.graphs) for m in trial_of(graphs, *overrides).members]

    assert visits_per_graph("train.out_of_fold=true") == [4000] * 3
    assert visits_per_graph("train.out_of_fold=false") == [4000]


def test_four_sizes_of_one_architecture_count_as_two_graphs_and_a_noisy_one_for_less(graphs):
    def visits(*overrides):
        return dict(
            zip(
                graphs,
                trial_of(graphs, "train.uniform_draws=0", "rerank=none", *overrides)
                .members[0]
                .visits,
                strict=True,
            )
        )

    balanced = visits()
    assert balanced["random:both"] == 2 * balanced["default:both"] > 2.5 * balanced["default:noisy"]
    assert set(visits("train.balance=false").values()) == {1}


def test_one_config_that_was_measured_many_times_shows_the_noise():
    rng = np.random.default_rng(0)
    number = np.append(np.arange(1000), [0] * 39)
    runtime = rng.normal(size=1000)[number] + rng.normal(size=len(number))
    assert estimate_agreement(number, np.exp(runtime)) == pytest.approx(1 / 3, abs=0.15)
    assert estimate_agreement(number[:1010], np.exp(runtime[:1010])) is None
