import numpy as np
import pytest

import pipeline
from pipeline import InputError
from tests.tools.autotune.conftest import LAYOUT, configs_of


def changed(site, values):
    configs = configs_of(LAYOUT)[:3].copy()
    configs[2, site, : len(values)] = values
    return configs


def untied():
    configs, group = configs_of(LAYOUT)[:3].copy(), pipeline.read_graph(LAYOUT).configs.group
    site = np.flatnonzero(group == np.bincount(group).argmax())[-1]
    others = configs_of(LAYOUT)[:, site]
    configs[2, site] = others[(others != configs[2, site]).any(axis=1)][0]
    return configs


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        (np.full_like(configs_of(LAYOUT)[:1], 5), "config 0: node .* axis twice"),
        (changed(0, [1, 1]), "config 2: .* axis twice"),
        (changed(0, [5, 0]), "config 2: .* its tensor lacks"),
        (changed(0, [0, -1, -1, -1, -1, -1]), "config 2: .* neither in the graph's file"),
        (untied(), "config 2: .* tied group"),
        (changed(0, [np.nan]), "whole numbers from -1 to 5"),
        (configs_of(LAYOUT)[0], r"Give \(n, \d+, 18\)"),
        (pipeline.read_graph(LAYOUT).configs.choices.T + 99, "has the options 0 to"),
        ("fast", "array of numbers"),
    ],
)
def test_layouts_that_cannot_be_judged_are_refused(prepared, configs, message):
    with pytest.raises(InputError, match=message):
        prepared["layout"].predict(configs)


def test_any_one_wrong_value_is_noticed_in_any_dtype(prepared):
    group = pipeline.read_graph(LAYOUT).configs.group
    for site in np.flatnonzero(np.bincount(group)[group] > 1):
        for place, dtype in zip(range(18), [np.int8, np.float32, np.float64] * 6, strict=True):
            configs = configs_of(LAYOUT)[:2].astype(dtype)
            configs[1, site, place] += 1
            with pytest.raises(InputError, match="config 1: "):
                prepared["layout"].predict(configs)


def test_an_impossible_option_of_the_file_is_never_offered(bundle):
    rows = configs_of(LAYOUT).copy()
    rows[:300] = 5
    model = bundle.cost_model(LAYOUT | {"node_config_feat": rows}, history=True)
    assert model.propose(20).max() < 5 and not model.options["layout"].str.contains("5").any()
    with pytest.raises(InputError, match="axis twice"):
        model.predict(rows[:1])


def test_no_real_layout_counts_as_impossible(bundle, sample):
    paths = list(sample.glob("npz/layout/*/*/*/*.npz"))
    assert len(paths) == 11
    for path in paths:
        if path.parent.name != "train" or path.stem.startswith(("alexnet", "unet")):
            graph = pipeline.read_graph(path)
            assert len(bundle.cost_model(graph).options) == len(graph.configs.options)
