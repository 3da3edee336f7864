import json

import numpy as np
import pytest

import pipeline
from benchmarks.candidates import agreement
from pipeline import InputError
from pipeline.report.operations import option_text
from tests.builders import layout_arrays, save
from tests.conftest import fail, succeed
from tests.formats.test_protobuf import ATTENTION

GRAPH_KEYS = ("node_feat", "node_opcode", "edge_index")


def test_the_compilers_choice_comes_first_and_the_rest_are_even_draws(tmp_path):
    succeed("candidates", ATTENTION, "-n", 4001, "-o", tmp_path / "a.npz")
    rows = np.load(tmp_path / "a.npz")["node_config_feat"]
    np.testing.assert_array_equal(rows, pipeline.candidates(ATTENTION, 4001).configs.expand())
    assert (rows[0] == -1).all() and not pipeline.read_graph(tmp_path / "a.npz").labelled
    options, counts = np.unique(rows[1:, 0], axis=0, return_counts=True)
    # [16, 128, 256] x [256, 4, 64]: the last free axis of each side, and the contracted one
    assert len(options) == 8 and option_text(options[0].astype(int)) == "{1,3} / {1,2} / {0,2}"
    assert 400 < counts.min() < counts.max() < 600
    assert (pipeline.candidates(ATTENTION, 9, seed=1).configs.expand() != rows[:9]).any()


def test_it_finds_the_search_space_of_real_files(sample):
    for name in ("alexnet*", "unet_3d*", "2355*", "cd70*"):
        real = pipeline.read_graph(min(sample.glob(f"npz/layout/*/*/*/{name}")))
        recall, precision, *ties = agreement(real.configs, pipeline.candidates(real).configs)
        assert recall > 0.99 and precision > 0.8 and min(ties) > 0.85, name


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


def test_a_bare_program_is_ranked_and_its_best_is_named(prior, tmp_path):
    succeed("rank", "prior", ATTENTION, "-o", tmp_path / "a.csv", "--best", tmp_path / "a.json")
    first = int((tmp_path / "a.csv").read_text().split(",")[-1].split(";")[0])
    scores = prior.score(pipeline.candidates(ATTENTION))
    (best,) = json.loads((tmp_path / "a.json").read_text()).values()
    model = prior.cost_model(ATTENTION)
    assert scores[first] == scores.min() and best == model.layouts(first)
    assert model.layouts(0)["dot_general.28"]["output"] is None
    key = 0 * model.propose(1, short=True)[0]
    key[0] = 1  # {1,3} / {1,2} / {0,2}
    assert model.layouts(key)["dot_general.28"] == {
        "program": "193023798b29",  # saved layouts hold it, so it must never change
        "source": None,
        "node": 16,
        "operation": "dot",
        "shape": "[16, 128, 4, 64]",
        "output": "{1,3,2,0}",
        "operand_0": "{1,2,0}",
        "operand_1": "{0,2,1}",
    }
    with pytest.raises(InputError, match="history needs the candidates of a search"):
        prior.cost_model(ATTENTION, history=True)
