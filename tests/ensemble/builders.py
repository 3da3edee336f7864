"""Made-up scores."""

from dataclasses import replace

import numpy as np

from pipeline.ensemble.blend_fitting import HeldOutGraph
from pipeline.ensemble.score_table import ScoreTable

RANDOM = "layout:xla:random"
SEARCHED = "layout:xla:default"


def table_of(runtime, **scores):
    rows = np.arange(len(runtime))
    return ScoreTable({k: np.array(v, float) for k, v in scores.items()}, rows, runtime, rows)


def noisy_graphs(count, collection=RANDOM, familiarity=0, seed=0, configs=300, **noise):
    """Each scorer is the truth plus that much noise, and each graph has its own architecture."""
    rng = np.random.default_rng(seed)
    graphs = []
    for i in range(count):
        truth = rng.normal(size=configs)
        scores = {name: truth + rng.normal(0, size, configs) for name, size in noise.items()}
        table = replace(table_of(np.exp(truth / 9), **scores), familiarity=familiarity)
        graphs.append(HeldOutGraph(collection, f"architecture {i}", table))
    return graphs
