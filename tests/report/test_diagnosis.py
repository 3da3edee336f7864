from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.data.prepared import MergedGraph
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph.effects import fit_effects
from pipeline.report.diagnosis import find_wrong_groups
from pipeline.support.arrays import tau_between
from tests.builders import layout_arrays
from tests.conftest import quick, succeed
from tests.networks import configured, example_of


def test_a_group_that_is_predicted_backwards_is_named():
    example = example_of(graph_from_arrays(layout_arrays(configs=400)), configured())
    configs = example.layouts
    effect = np.random.default_rng(0).uniform(0, 0.1, len(configs.options))
    runtime = 1 + configs.sum_by_config(effect)
    graph = SimpleNamespace(
        load_unmasked=lambda: MergedGraph(example, np.arange(len(runtime)), runtime),
        read_effects=lambda: fit_effects(configs, runtime),
    )
    assert not list(find_wrong_groups(graph, np.log(runtime)))
    wrong = configs.option_group == np.argmax(configs.option_counts)
    scores = np.log(1 + configs.sum_by_config(np.where(wrong, 0.1 - effect, effect)))
    worst, *others = sorted(find_wrong_groups(graph, scores), key=lambda fault: -fault["lost tau"])
    assert worst["group"] == np.argmax(configs.option_counts)
    assert worst["lost tau"] == pytest.approx(1 - tau_between(scores, runtime), rel=0.3)
    assert all(fault["lost tau"] < worst["lost tau"] / 3 for fault in others)


def test_run_and_cv_report_on_graphs_that_were_not_trained_on(data, cache, run, tmp_path):
    layout = ["collections=[layout:xla:default]", "cv.seeds=1", "rerank=none", "train.steps=2"]
    succeed("cv", *quick(data, tmp_path, cache), *layout, "submit.report=true")
    for folder in (run.out, tmp_path):
        table = (folder / "report.html").read_text().partition("lose the most tau")[2]
        assert "<td>layout:xla:default:graph" in table
