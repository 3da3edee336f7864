import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline import InputError
from pipeline.graph.metrics import kendall_tau, ranking_of
from pipeline.graph.ties import find_ties
from tests.builders import layout_arrays, save, with_configs
from tests.formats.test_protobuf import ATTENTION, module_of, tuning_data
from tests.tools.autotune.conftest import ARRAYS, LAYOUT, configs_of

ROOT = Path(__file__).parents[3]


@pytest.fixture(params=ARRAYS)
def subject(request, prepared):
    arrays = ARRAYS[request.param]
    return prepared[request.param].afresh(), configs_of(arrays), arrays["config_runtime"]


def tau(scores, runtime):
    return kendall_tau(ranking_of(scores, 0), runtime)


def test_a_prediction_is_the_same_alone_as_in_any_batch(subject):
    model, configs, runtime = subject
    for _ in range(2):
        together = model.predict(configs)
        assert together.min() > 0 and together.std() > 0
        assert [model.predict(configs[i : i + 1])[0] for i in range(9)] == together[:9].tolist()
        assert model.predict(configs[[3] * 50 + [0]])[-1] == together[0]
        model.update(configs[:30], runtime[:30])
    assert model.predict([]).shape == model.uncertainty([]).shape == (0,)


@pytest.mark.parametrize("kind", ARRAYS)
def test_predictions_follow_the_networks(run, prepared, kind):
    scores = pipeline.load(run.out).score(ARRAYS[kind])
    assert tau(prepared[kind].predict(configs_of(ARRAYS[kind])), scores) > 0.7


def test_only_history_lets_frequencies_count(bundle):
    repeated = with_configs(LAYOUT, [*range(400), *[7] * 2000])
    for history in (False, True):
        a, b = (
            bundle.cost_model(x, history).predict(configs_of(LAYOUT)) for x in (LAYOUT, repeated)
        )
        assert np.array_equal(a, b) != history


def test_measurements_in_any_unit_with_failures_and_an_outlier_improve_it(subject):
    model, configs, _ = subject
    size = configs.reshape(len(configs), -1, configs.shape[-1])[:, [0, -1]].clip(min=0)
    truth = 1 + np.log1p(size).sum(axis=1)[:, [0, 8, 9]] @ [0.1, 0.2, 0.05]  # the networks' news
    measured = truth[:80] * np.random.default_rng(0).normal(1, 0.002, 80)
    measured[:3] = np.nan, np.nan, measured[2] * 50

    def error():
        return np.log(model.predict(configs[80:]) / truth[80:]).std()

    before, unsure = error(), model.uncertainty(configs)
    other = model.afresh()
    model.update(configs[:80], measured)
    for rows in ([0, 1], range(2, 80)):
        other.update(configs[rows], 1e9 * measured[rows])
    assert error() < before / 4
    np.testing.assert_allclose(other.predict(configs), model.predict(configs), rtol=1e-4)
    relative = [
        np.median(u / m.predict(configs))
        for u, m in [(unsure, model.afresh()), (model.uncertainty(configs), model)]
    ]
    assert relative[1] < relative[0] / 2


def test_repeats_count_as_their_median(subject):
    model, configs, _ = subject
    first, other = np.unique(model.predict(configs), return_index=True)[1][[0, 9]]
    model.update(configs[[first, first, first, other, other]], [11, 11.01, 1, 10, 10])
    slower, faster = model.predict(configs[[first, other]])
    assert slower / faster == pytest.approx(1.1, abs=0.08)


def test_proposals_are_new_and_can_be_predicted(subject):
    model, configs, runtime = subject
    assert model.predict(model.propose(1))[0] <= model.predict(configs).min()
    model.update(configs[:20], runtime[:20])
    seen = {config.tobytes() for config in configs[:20]}
    for _ in range(3):
        proposed = model.propose(6)
        assert proposed.shape == (6, *configs.shape[1:]) and proposed.dtype == configs.dtype
        assert len({config.tobytes() for config in proposed} - seen) == 6
        seen |= {config.tobytes() for config in proposed}
        model.update(proposed, [np.nan, *np.median(runtime) * model.predict(proposed[1:])])


@pytest.mark.parametrize("kind", ARRAYS)
def test_a_small_space_runs_out(bundle, kind):
    arrays = with_configs(ARRAYS[kind], [0])
    model = bundle.cost_model(arrays)
    assert len(model.propose(5)) == 1
    model.update(configs_of(arrays), [1])
    assert model.propose(5).shape == (0, *configs_of(arrays).shape[1:])


def test_an_option_that_always_fails_is_given_up(prepared):
    model, failures = prepared["layout"].afresh(), []
    cursed = model.propose(1, short=True)[0, 0]
    for _ in range(40):
        key = model.propose(1, short=True)
        failures.append(key[0, 0] == cursed)
        model.update(key, np.where(failures[-1], np.nan, model.afresh().predict(key)))
    assert failures[0] and sum(failures[20:]) <= 2


def test_an_explanation_adds_up(subject):
    model, configs, runtime = subject
    model.update(configs[:30], runtime[:30])
    slow, other = model.predict(configs[[5, 6]])
    table = model.explain(configs[5], against=configs[6])
    assert table["percent"].sum() == pytest.approx(100 * (slow / other - 1))
    assert model.explain(6, 5)["percent"].sum() == pytest.approx(100 * (other / slow - 1))
    assert table["percent"].is_monotonic_decreasing and table.equals(model.explain(5, 6))
    assert (
        model.explain(5)["percent"].sum() >= 100 * (slow / model.predict(configs).min() - 1) - 1e-9
    )
    assert list(model.explain(5, 5)) == list(table) and model.explain(5, 5).empty


def test_an_explanation_names_the_guilty_operations(prepared):
    model, configs = prepared["layout"].afresh(), pipeline.read_graph(LAYOUT).configs
    guilty = configs.choices[2] == configs.choices[2, 0]
    model.update(configs.choices.T, 1 + guilty)
    table = model.explain(0, int(guilty.argmin()))
    by_group = table.groupby("group")["percent"].sum()
    assert by_group[2] == pytest.approx(100, abs=2)
    assert set(table[table["group"] == 2]["node"]) == set(configs.nodes[configs.group == 2])


def test_a_protobuf_gives_names(bundle, tmp_path):
    tuning, node = tuning_data(), int(layout_arrays(0)["node_config_ids"][0])
    tuning.config_index_to_node[0] = node
    tuning.module.computations[0].instructions[node].name = "the.dot"
    (tmp_path / "a.pb").write_bytes(tuning.SerializeToString())
    (row,) = bundle.cost_model(tmp_path / "a.pb").explain(0, 1).to_dict("records")
    shape = module_of(0).computations[0].instructions[node].shape.dimensions
    assert (row["name"], row["node"], row["shape"]) == ("the.dot", node, str(list(shape)))
    assert {row["layout"], row["against"]} == {"{1,0} / free / free", "{0,1} / free / free"}


def test_options_are_readable_and_their_numbers_are_configs(prepared):
    model, configs = prepared["layout"], pipeline.read_graph(LAYOUT).configs
    assert model.options.groupby("group").size().tolist() == configs.option_counts.tolist()
    assert model.options["layout"][0] == "free / free / free"
    assert model.describe(3)["option"].tolist() == configs.choices[:, 3].tolist()
    np.testing.assert_array_equal(model.predict(configs.choices.T), model.predict(configs.expand()))


def test_bad_calls_lose_nothing(subject):
    model, configs, _ = subject
    before = model.predict(configs)
    for call, message in [
        (lambda: model.update(configs[:2], [1]), "2 configs, but"),
        (lambda: model.update(configs[:2], [1, 0]), "NaN for a run that failed"),
        (lambda: model.update(configs[:2], [1, None]), "array of numbers"),
        (lambda: model.propose(1.5), "valid integer"),
        (lambda: model.explain(len(configs)), "has the configs 0 to"),
        (lambda: model.predict(-9 - configs), "no tile size|from -1 to 5"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    model.update([], [])
    np.testing.assert_array_equal(model.predict(configs), before)


@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_in_memory_need_no_runtimes(bundle, kind, tmp_path):
    bare = {key: value for key, value in ARRAYS[kind].items() if "runtime" not in key}
    expected = bundle.score(save(tmp_path / "a.npz", ARRAYS[kind]))
    for source in (bare, save(tmp_path / "b.npz", bare), np.load(tmp_path / "b.npz")):
        np.testing.assert_array_equal(bundle.score(source), expected)
        assert not pipeline.read_graph(source).labelled
    with pytest.raises(InputError, match="'node_opcode' has shape"):
        bundle.score(bare | {"node_opcode": [1]})
    with pytest.raises(InputError, match="'edge_index' is missing"):
        bundle.score({key: value for key, value in bare.items() if key != "edge_index"})


@pytest.mark.parametrize("path", sorted((ROOT / "tests/stored").glob("*/*/bundle.json")), ids=str)
def test_every_stored_bundle_gives_a_cost_model(path):
    arrays = layout_arrays(1, configs=6, sites=4)
    model = pipeline.load(path.parent).cost_model(arrays)
    assert np.isfinite(model.predict(model.propose(2))).sum() == 2


def test_the_example_in_the_docs(run, tmp_path, monkeypatch):
    *_, code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/autotuning.md").read_text(), re.S)
    assert len(code.strip().splitlines()) <= 10
    (tmp_path / "outputs").mkdir()
    (tmp_path / "outputs/run").symlink_to(run.out)
    save(tmp_path / "graph.npz", LAYOUT)
    monkeypatch.chdir(tmp_path)
    favourite = pipeline.load(run.out).cost_model(LAYOUT).best()[0]  # it turns out to be slow
    names = {"measure": lambda config: 2 + (config[0] == favourite).all()}
    exec(code, names)
    assert names["measure"](names["best"]) == 2


@pytest.mark.parametrize(  # a layout that is ten times slower may well be real
    ("kind", "factor"), [*product(ARRAYS, [0.1, 1e10, 1e300]), ("tile", 10)]
)
def test_one_wild_measurement_does_no_more_harm_than_a_failure(prepared, kind, factor):
    model, configs = prepared[kind].afresh(), configs_of(ARRAYS[kind])
    runtime = ARRAYS[kind]["config_runtime"]
    failed, told = model.afresh(), runtime[:30].astype(float)
    failed.update(configs[1:30], told[1:])
    told[0] *= factor if factor < 1e99 else 1.7e308 / told[0]
    model.update(configs[:30], told)
    assert tau(model.predict(configs), runtime) > tau(failed.predict(configs), runtime) - 0.05


@pytest.mark.parametrize("history", [False, True])
def test_the_linear_form_for_untied_sites_agrees_with_probing(bundle, history, monkeypatch):
    expected = bundle.cost_model(LAYOUT, history).predict(configs_of(LAYOUT))
    monkeypatch.setattr("pipeline.tools.autotune.from_networks._MAX_PROBED", 0)
    predicted = bundle.cost_model(LAYOUT, history).predict(configs_of(LAYOUT))
    assert tau(predicted, expected) > 0.9 and predicted.std() == pytest.approx(
        expected.std(), rel=0.2
    )
    assert (predicted != expected).any()


def test_row_numbers_stand_for_configs_and_a_proposal_changes_few_groups():
    arrays = layout_arrays(7, tied=False)
    by_row, by_config = (pipeline.load("prior").cost_model(arrays) for _ in range(2))
    rows, runtimes = [3, 0, 7], arrays["config_runtime"][[3, 0, 7]]
    by_row.update(rows, runtimes)
    by_config.update(configs := arrays["node_config_feat"][rows], runtimes)
    np.testing.assert_array_equal(by_row.predict(rows), by_config.predict(configs))
    np.testing.assert_array_equal(by_row.uncertainty(3), by_config.uncertainty(configs[:1]))
    proposed = by_row.propose(8, short=True)
    assert proposed.shape[1] > 15 and (proposed[:, None] != proposed).sum(axis=2).max() <= 2 * 6


def test_a_cost_model_takes_legal_options_that_its_file_lacks(prior):
    whole = pipeline.candidates(ATTENTION, 300)
    rows = whole.configs.expand()
    lacks = (rows[:, 0, 0] == 1).nonzero()[0]  # the first dot's output always has axis 1 minor
    narrow = find_ties(whole.configs.nodes, [rows[lacks]])
    model = prior.cost_model(replace(whole, configs=narrow, runtime=whole.runtime[lacks]))
    expected = prior.cost_model(whole).predict(rows)
    np.testing.assert_allclose(model.predict(rows), expected, rtol=0.02)
    assert (model.propose(30)[:, 0, 0] == 1).all()
