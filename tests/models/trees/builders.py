"""A quick config of `model=lightgbm`, and examples under it."""

from pipeline.demo import programs
from pipeline.formats.npz import graph_from_arrays
from tests.builders import layout_arrays
from tests.networks import (
    configured,
    example_of,
)

CONFIG = configured("model=lightgbm", "model.width=8", "train.layout.learning_rate=0.3")


def cnn(seed=0, change=lambda arrays: arrays):
    arrays = layout_arrays(seed, configs=400, family=programs.cnn)
    return example_of(graph_from_arrays(change(arrays)), CONFIG)
