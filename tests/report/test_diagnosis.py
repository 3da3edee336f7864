from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.data.prepared import MergedGraph
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph.effects import fit_effects
from pipeline.report.diagnosis import diagnose
from tests.builders import layout_arrays
from tests.conftest import quick, succeed
from tests.networks import configured, example_of


def test_a_group_that_is_predicted_backwards_is_named():
    example = example_of(graph_from_arrays(layout_arrays(configs=400)), configured())
    configs = example.layouts
    effect = np.random.default_rng(0).uniform(0, 0.1, len(configs.options))
    runtime = 1 + configs.summed(effect)
    graph = SimpleNamespace(
        file=None,
        measured=lambda: MergedGraph(example, np.arange(len(runtime)), runtime),
        effects=lambda: fit_effects(configs, runtime),
    )
    assert not diagnose(graph, np.log(runtime)).faults
    wrong = configs.option_group == np.argmax(configs.option_counts)
    found = diagnose(graph, np.log(1 + configs.summed(np.where(wrong, 0.1 - effect, effect))))
    worst, *others = found.faults
    assert worst.operations.total() == np.sum(configs.group == np.argmax(configs.option_counts))
    assert worst.lost == pytest.approx(1 - found.tau, rel=0.3)
    assert all(each.lost < worst.lost / 3 for each in others)


def test_run_and_cv_report_on_graphs_that_were_not_trained_on(data, cache, run, tmp_path):
    layout = ["collections=[layout:xla:default]", "cv.seeds=1", "rerank=none", "train.steps=2"]
    succeed("cv", *quick(data, tmp_path, cache), *layout, "submit.report=true")
    for folder, graphs in [(run.out, 6), (tmp_path, 4)]:
        page = (folder / "report.html").read_text()
        assert f"Of {graphs} valid and held-out graphs" in page and "by kind of operation" in page
