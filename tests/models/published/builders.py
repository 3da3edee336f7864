"""Small graphs, and untrained published networks for them."""

import numpy as np

from pipeline.formats.npz import graph_from_arrays
from tests.builders import layout_arrays, tile_arrays
from tests.networks import configured, example_of, network_for

GRAPH = graph_from_arrays(layout_arrays(configs=8))


REPEATING = graph_from_arrays(layout_arrays(configs=6, sites=90))


KERNEL = graph_from_arrays(tile_arrays())


def build_network(*overrides, graph=GRAPH, collection=None):
    config = configured(*overrides)
    example = example_of(graph, config)
    return network_for(example, config, collection), example, config


def build_gst(*overrides):
    network, example, config = build_network(
        "model=gst", "model.width=8", "model.segment_size=30", "model.dropout=0", *overrides
    )
    return network, network.collator().collate([example], np.inf), config
