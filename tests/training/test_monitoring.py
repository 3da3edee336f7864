import numpy as np

from pipeline.formats.npz import graph_from_arrays
from pipeline.training.monitoring import History, measure_score
from tests.builders import tile_arrays, with_configs
from tests.networks import configured, example_of


def test_the_progress_shows_the_recent_loss_and_the_last_validation():
    losses = [9.0] * 5 + [1.0, 2.0] * 10
    assert History(losses).describe() == ", loss 1.500"
    assert History(losses, {5: 0.1, 25: 0.25}).describe() == ", loss 1.500, validation 0.250"


def test_a_kernels_validation_wastes_no_pick_on_a_copy():
    arrays = tile_arrays()
    slowest = int(arrays["config_runtime"].argmax())
    graph = graph_from_arrays(with_configs(arrays, [*range(20), *[slowest] * 9]))
    example = example_of(graph, configured())
    scores = np.where(example.configs.counts >= 9, -1, example.runtime)  # the copies come first
    assert measure_score(example, scores) == 1
