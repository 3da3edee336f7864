import json
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.demo import programs
from tests.builders import layout_arrays, save, with_configs
from tests.conftest import fail, succeed
from tests.tools.autotune.conftest import LAYOUT

ROOT = Path(__file__).parents[3]


def test_explain_prints_json_and_text(run, graph):
    command = ["explain", run.out, graph, "--config", 3]
    document = json.loads(succeed(*command, "--against", 4, "--json").out)
    assert document["percent"] == pytest.approx(sum(row["percent"] for row in document["rows"]))
    assert {"node", "operation", "shape", "layout", "padding", "percent"} <= set(
        document["rows"][0]
    )
    assert "slower than the predicted best" in succeed(*command).out
    assert "0.00 %" in succeed(*command, "--against", 3).out
    assert "has the configs 0 to 199" in fail("explain", run.out, graph, "--config", -1)


def test_explain_takes_its_sizes_from_the_files_runtimes(tmp_path):
    arrays = layout_arrays(7, configs=200, family=programs.cnn)
    runtime = 1e9 * (arrays["config_runtime"] / arrays["config_runtime"].min()) ** 0.02
    path, slow = save(tmp_path / "a.npz", arrays | {"config_runtime": runtime}), runtime.argmax()
    document = json.loads(succeed("explain", "prior", path, "--config", slow, "--json").out)
    guessed, _, _ = pipeline.load("prior").cost_model(path).difference(slow)
    assert document["from_measurements"] and guessed > 10 * document["measured_percent"]
    assert document["percent"] == pytest.approx(document["measured_percent"], rel=0.5)
    printed = succeed("explain", "prior", path, "--config", slow, "--json", "--as-trained").out
    as_trained = json.loads(printed)
    assert as_trained["percent"] == pytest.approx(guessed) and not as_trained["from_measurements"]
    assert as_trained["measured_percent"] == document["measured_percent"]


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


def test_a_bundle_of_format_1_says_what_it_cannot_do(tmp_path):
    graph, old = save(tmp_path / "a.npz", LAYOUT), ROOT / "tests/stored/format1/run"
    result = succeed("explain", old, graph, "--config", 1)
    assert "untrained model stands in" in result.err
    assert result.out == succeed("explain", "prior", graph, "--config", 1).out
    assert "sizes mean nothing" in succeed("explain", old, graph, "--config", 1, "--history").err
