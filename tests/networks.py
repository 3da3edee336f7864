"""From overrides and graphs to examples and networks, through the product's own functions."""

from functools import partial

from pipeline.bundle.migration.features import build_format_1_example
from pipeline.cli.hydra_commands import compose
from pipeline.features.featurizer import build_distinct_example
from pipeline.models.registry import ModelSpec, resolve_auto_settings
from pipeline.models.serialization import StorableNetwork
from pipeline.training.batches import Supervised, TrainingGraph
from pipeline.training.fitting import build_network, fit_network


def configured(*overrides):
    return compose("run", ["device=cpu", *overrides])


PRIOR = configured().prior


def example_of(graph, config):
    return build_distinct_example(graph, config.prune, config.featurize)[0]


def format_1_example(graph, config):
    return build_format_1_example(graph, config.prune, config.featurize).as_model_reads()[0]


def training_graphs(examples):
    return [TrainingGraph(partial(Supervised, example)) for example in examples]


def trained_on(examples, config, steps, collection=None):
    """Build a network, and train it for that many steps."""
    graphs = training_graphs(examples)
    device = config.resources.claim()
    network = build_network(config.model, graphs, config.seed, device, collection).network
    train(network, examples, config, steps)
    return network


def network_for(example, config, collection=None):
    """Return an untrained network in training mode, with its scalers fitted to the example."""
    return trained_on([example], config, 0, collection).train()


def storable(network, config):
    model = resolve_auto_settings(config.model, network.inputs.kind, 1)
    return StorableNetwork(ModelSpec(model, network.inputs), network)


def train(network, examples, config, steps, **keywords):
    """Train an existing network further, in place, and return its history."""
    graphs = training_graphs(examples)
    keywords = {"name": "test", "steps": steps, "seed": config.seed} | keywords
    return fit_network(network, graphs, config.train, config.resources, **keywords)
