"""What is learnt of a graph's labels, and how training uses it."""

import numpy as np
import pytest

from pipeline.data.dataset import open_dataset
from pipeline.demo import costs, programs
from pipeline.engine.local import Workers
from pipeline.engine.runner import running
from pipeline.ensemble.plan import Split, plan_trial
from pipeline.workflows.graphs import featurized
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
    with running(root / "cache", Workers(1)) as runner:
        inputs = [(CONFIG.prune, CONFIG.featurize)]
        (prepared,) = featurized(runner, CONFIG.ingest, inputs, open_dataset(root).files)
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
    split = Split(list(graphs.values()), [], [], 0)
    return plan_trial(split, config.models, prepared, with_folds=True)


def test_uniform_draws_stand_in_for_missing_random_files_in_their_graphs_fold(graphs):
    trial = trial_of(graphs)
    drawn = [graph for graph in trial.members[0].graphs if graph.uniform]
    assert [(g.file.path.stem, g.file.search) for g in drawn] == [
        ("additive", "random"),
        ("noisy", "random"),
    ]
    folds = {(g.file.family, fold) for g, fold in trial.held_out}
    assert len(folds) == 4 and len(trial.held_out) == 7
    loaded = drawn[0].load()
    assert len(loaded.number) == CONFIG.train.uniform_draws and loaded.example.search_evidence == 0
    assert not any(g.uniform for g in trial_of(graphs, "train.uniform_draws=0").members[0].graphs)


def test_fold_networks_get_their_share_of_the_epochs_and_of_one_vote(graphs):
    whole, half = (
        trial_of(graphs, "train.layout.epochs=4000", f"train.fold_epochs={share}").members
        for share in (1, 0.5)
    )
    assert [member.vote for member in half] == [1, 1 / 6, 1 / 6, 1 / 6]
    assert [a.steps / b.steps for a, b in zip(half, whole, strict=True)] == [1, 0.5, 0.5, 0.5]


def test_four_sizes_of_one_architecture_count_as_two_graphs_and_a_noisy_one_for_less(graphs):
    def visits(*overrides):
        return dict(
            zip(
                graphs,
                trial_of(graphs, "train.uniform_draws=0", *overrides).members[0].visits,
                strict=True,
            )
        )

    balanced = visits()
    assert balanced["random:both"] == 2 * balanced["default:both"] > 2.5 * balanced["default:noisy"]
    assert set(visits("train.balance=false").values()) == {1}
