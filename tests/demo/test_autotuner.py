import numpy as np

from pipeline.demo import architectures, autotuner
from pipeline.formats.hlo import Module
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.graph import Graph
from pipeline.models.gnn.untrained import untrained_scores
from pipeline.support.arrays import tau_between
from tests.networks import PRIOR, configured, example_of


def test_at_scale_a_search_finds_fast_configs_whose_causes_the_prior_does_not_know():
    rng, config = np.random.default_rng(0), configured()
    program = architectures.build_transformer(np.random.default_rng(1), 900, rng)
    machine = autotuner.build_machine(program, "nlp", 1, rng)
    (searched, fast), (uniform, usual) = (
        autotuner.run_search(program, machine, COLLECTIONS[f"layout:nlp:{search}"], 1000, rng)
        for search in ("default", "random")
    )
    assert np.median(fast) < np.quantile(usual, 0.05)
    assert 0.001 < np.median(fast) / fast.min() - 1 < 0.01  # as in the dataset's nlp files
    outline = Module(program.module).arrays()
    examples = [
        example_of(Graph(*outline.values(), configs, runtime.astype(float)), config)
        for configs, runtime in [(searched, fast), (uniform, usual)]
    ]
    assert [round(example.search_evidence) for example in examples] == [1, 0]
    assert tau_between(untrained_scores(examples[1], PRIOR), examples[1].runtime) < 0.75
