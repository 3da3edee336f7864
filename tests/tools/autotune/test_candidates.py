import json
from dataclasses import replace

import numpy as np
import pytest

import pipeline
from benchmarks.candidates import agreement
from pipeline import InputError
from pipeline.graph.ties import find_ties
from pipeline.models.rules import rule_scores
from pipeline.report.operations import option_text
from pipeline.tools.autotune.candidates import _bitcasts
from tests.builders import layout_arrays, save, tile_arrays, with_configs
from tests.conftest import fail, quick, succeed
from tests.formats.test_protobuf import ATTENTION
from tests.networks import PRIOR, configured, example_of

GRAPH_KEYS = ("node_feat", "node_opcode", "edge_index")


@pytest.fixture(scope="module")
def prior():
    return pipeline.load("prior")


def test_the_compilers_choice_comes_first_and_the_rest_are_even_draws(tmp_path):
    succeed("candidates", ATTENTION, "-n", 4001, "-o", tmp_path / "a.npz")
    rows = np.load(tmp_path / "a.npz")["node_config_feat"]
    np.testing.assert_array_equal(rows, pipeline.candidates(ATTENTION, 4001).configs.expand())
    assert (rows[0] == -1).all() and not pipeline.read_graph(tmp_path / "a.npz").labelled
    options, counts = np.unique(rows[1:, 0], axis=0, return_counts=True)
    # [16, 128, 256] x [256, 4, 64]: the last free axis of each side, and the contracted one
    assert len(options) == 8 and option_text(options[0].astype(int)) == "1,3 / 1,2 / 0,2"
    assert 400 < counts.min() < counts.max() < 600
    assert (pipeline.candidates(ATTENTION, 9, seed=1).configs.expand() != rows[:9]).any()


@pytest.mark.parametrize(
    ("output", "operand"),
    [
        ((2, 3, 4), (6, 4)),
        ((4, 6), (6, 4)),
        ((2, 1, 3), (2, 3, 1)),
        ((6, 1), (2, 3)),
        ((2, 2, 3, 5), (4, 3, 5)),
        ((), (1,)),
    ],
)
def test_a_reshapes_options_move_no_data(output, operand):
    def stored(shape, layout):
        return np.arange(np.prod(shape)).reshape(shape).transpose(layout[::-1]).ravel().tolist()

    options = _bitcasts(output, operand)
    assert options and all(stored(output, a) == stored(operand, b) for a, b, _ in options)


def test_it_finds_the_search_space_of_real_files(sample):
    for name in ("alexnet*", "unet_3d*", "2355*", "cd70*"):
        real = pipeline.read_graph(min(sample.glob(f"npz/layout/*/*/*/{name}")))
        found, made, *ties = agreement(real.configs, pipeline.candidates(real).configs)
        assert found > 0.99 and made > 0.8 and min(ties) > 0.85, name


def test_the_graphs_arrays_are_enough(tmp_path):
    arrays = layout_arrays(3)
    bare, expected = {key: arrays[key] for key in GRAPH_KEYS}, pipeline.candidates(arrays, 5)
    for source in (bare, save(tmp_path / "a.npz", bare)):
        assert (pipeline.candidates(source, 5).configs.expand() == expected.configs.expand()).all()
    assert "is one of the inputs" in fail("candidates", source, "-o", source)
    with pytest.raises(InputError, match="n=0"):
        pipeline.candidates(bare, 0)
    with pytest.raises(InputError, match="no convolution, dot or reshape"):
        pipeline.candidates(bare | {"node_opcode": 0 * bare["node_opcode"]})


@pytest.mark.parametrize("arrays", [layout_arrays(3, search="default"), tile_arrays(3)])
def test_prior_is_the_untrained_model_of_the_tables(prior, arrays):
    graph = pipeline.read_graph(arrays)
    example = example_of(graph, configured())
    expected = rule_scores(example, PRIOR)["untrained"][graph.configs.merged()[1]]
    assert np.ptp(expected) > 0 and np.corrcoef(prior.score(graph), expected)[0, 1] > 0.999


def test_a_users_own_bundle_named_prior_comes_first(run, prior, tmp_path, monkeypatch):
    (tmp_path / "prior").symlink_to(run.out)
    monkeypatch.chdir(tmp_path)
    own, named = (pipeline.load(each).score(tile_arrays(3)) for each in (run.out, "prior"))
    assert (own == named).all() and (own != prior.score(tile_arrays(3))).any()


def test_prior_stands_for_a_bundle_in_overrides(data, cache, tmp_path):
    only = "collections=[tile:xla]"
    succeed("run", *quick(data, tmp_path / "a", cache), only, "init=prior", "until=featurize")
    places = [f"data.root={data}", f"out={tmp_path / 'b'}", f"cache={cache}", "workers=1"]
    succeed("compress", "bundle=prior", *places, only, "train.steps=2", "compress.compare=false")
    assert len(pipeline.load(tmp_path / "b").score(tile_arrays(3, configs=9))) == 9


def test_a_cost_model_takes_legal_options_that_its_file_lacks(prior):
    whole = pipeline.candidates(ATTENTION, 300)
    rows = whole.configs.expand()
    lacks = (rows[:, 0, 0] == 1).nonzero()[0]  # the first dot's output always has axis 1 minor
    narrow = find_ties(whole.configs.nodes, [rows[lacks]])
    model = prior.cost_model(replace(whole, configs=narrow, runtime=whole.runtime[lacks]))
    expected = prior.cost_model(whole).predict(rows)
    np.testing.assert_allclose(model.predict(rows), expected, rtol=0.02)
    assert (model.propose(30)[:, 0, 0] == 1).all()


def test_a_bare_program_is_ranked_and_its_best_is_named(prior, tmp_path):
    succeed("rank", "prior", ATTENTION, "-o", tmp_path / "a.csv", "--best", tmp_path / "a.json")
    first = int((tmp_path / "a.csv").read_text().split(",")[-1].split(";")[0])
    scores = prior.score(pipeline.candidates(ATTENTION))
    (best,) = json.loads((tmp_path / "a.json").read_text()).values()
    model = prior.cost_model(ATTENTION)
    assert scores[first] == scores.min() and best == model.layouts(first)
    assert model.layouts(0)["dot_general.28"]["output"] is None
    key = 0 * model.propose(1, short=True)[0]
    key[0] = 1  # 1,3 / 1,2 / 0,2
    assert model.layouts(key)["dot_general.28"] == {
        "node": 16,
        "operation": "dot",
        "shape": "[16, 128, 4, 64]",
        "output": "{1,3,2,0}",
        "operand_0": "{1,2,0}",
        "operand_1": "{0,2,1}",
    }
    with pytest.raises(InputError, match="history needs the candidates of a search"):
        prior.cost_model(ATTENTION, history=True)


def test_a_search_measures_the_compilers_choice_first(tmp_path):
    free_slots = """sh -c 'grep -c null "${0%.npz}.json"'"""
    said = succeed(
        "search", "prior", ATTENTION, "--measure", free_slots, "--budget", 3, "-o", tmp_path
    )
    sites = len(pipeline.candidates(ATTENTION, 1).configs.nodes)
    best = (tmp_path / "best.json").read_text().count("null")
    assert (
        f"own choice takes {3 * sites}, which is {100 * (3 * sites / best - 1):.2f} %" in said.out
    )
    assert f"trial 1 of 3: {3 * sites}," in said.err


def test_explain_sets_the_measured_figure_beside_its_own(tmp_path):
    arrays = with_configs(layout_arrays(3), [0, 1, 2]) | {
        "config_runtime": np.array([150, 100, 80])
    }
    command = ["explain", "prior", save(tmp_path / "a.npz", arrays), "--config"]
    there, back = (
        json.loads(succeed(*command, a, "--against", b, "--json").out) for a, b in [(0, 1), (1, 0)]
    )
    assert (there["measured_percent"], back["measured_percent"]) == pytest.approx((50, -100 / 3))
    assert (100 + there["percent"]) * (100 + back["percent"]) == pytest.approx(100**2)
    assert there["interval"][0] < there["percent"] < there["interval"][1]
    assert min(there["interval"][0], back["interval"][0]) > -100
    assert "measures it as 25.00 % slower than the file's fastest" in succeed(*command, 1).out
