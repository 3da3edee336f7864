import numpy as np
import pytest

import pipeline
from pipeline.formats.npz import graph_from_arrays
from pipeline.support.arrays import tau_between
from pipeline.tools.autotune.probing import probe
from tests.builders import layout_arrays
from tests.networks import configured, example_of


@pytest.mark.parametrize("refit", [False, True])
def test_effects_and_pairs_are_recovered_exactly(refit):
    graph = pipeline.read_graph(layout_arrays(3, configs=300))
    example, rng = example_of(graph, configured()), np.random.default_rng(0)
    listed = graph.configs.option_counts
    ((a, b), *_) = probe(
        example,
        graph.configs,
        lambda configs: 0.0 * configs.counts,
        listed,
        history=False,
        refit=refit,
    ).pairs
    effect, both = rng.random(len(graph.configs.options)) / 4, rng.random((20, 20)) / 4

    def runtime(configs):
        return 1 + configs.sum_by_config(effect) + both[configs.choices[a], configs.choices[b]]

    terms = probe(
        example,
        graph.configs,
        lambda configs: np.log(runtime(configs)),
        listed,
        history=False,
        refit=refit,
    )
    assert np.ptp(terms.total(graph.configs.choices.T) / runtime(graph.configs)) < 1e-12


def test_a_refit_follows_scores_that_are_no_sum_near_the_fast_config():
    example = example_of(graph_from_arrays(layout_arrays(configs=300)), configured())
    configs = example.layouts
    rng = np.random.default_rng(0)
    near, far = rng.uniform(0, 0.05, (2, len(configs.options)))

    def scorer(probes):
        return np.log1p(
            probes.sum_by_config(near)
            + (probes.sum_by_config(near) * probes.sum_by_config(far)) ** 2 * 200
        )

    def error(refit):
        terms = probe(example, configs, scorer, configs.option_counts, history=False, refit=refit)
        return 1 - tau_between(terms.total(configs.choices.T), scorer(configs))

    assert error(True) < 0.7 * error(False)
