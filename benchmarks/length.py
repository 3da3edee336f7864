"""Accuracy against training length, for the first network of each kind in a default run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from benchmarks.harness import Bench, compose_config, print_table
from pipeline.data.dataset import SPLITS
from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.trial import Trial
from pipeline.graph.collections import TEST_FILE
from pipeline.graph.graph import Kind
from pipeline.models.inference import score_examples
from pipeline.stages.train import train_networks
from pipeline.training.member import TrainedNetwork
from pipeline.training.monitoring import measure_score
from pipeline.workflows.executors import start_runner
from pipeline.workflows.graphs import GraphPreparer, select_training_graphs
from pipeline.workflows.plan import make_plan
from pipeline.workflows.run import make_trials

_EPOCHS: dict[Kind, Sequence[int]] = {"layout": (35, 70, 140), "tile": (15, 30)}


def main(bench: Bench) -> None:
    header = ["collection", "epochs", "steps", "CPU seconds", "valid split", "its own fold"]
    print_table("One network, without the reranker.", header, _measure_all(bench))


def _measure_all(bench: Bench) -> Iterator[list[object]]:
    places = f"data.root={bench.dataset.root}", f"cache={bench.scratch}/cache"
    config = compose_config(*places, "train.validation.times=0", *bench.overrides)
    with start_runner(config) as (runner, config):
        preparer = GraphPreparer(runner, config.ingest, config.readers, config.until)
        graphs = preparer.prepare(bench.dataset.select(config.collections, SPLITS))
        training = select_training_graphs(
            graphs, bench.dataset, config, preparer, as_published=False
        )
        for unplanned in make_trials(config, graphs, training, preparer.prepared):
            for epochs in _EPOCHS[unplanned.kind]:
                schedule = config.train.with_recipes(epochs=epochs, min_steps=1)
                (trial,) = make_plan(replace(config, train=schedule), [unplanned], None).trials
                member = trial.members[0]
                networks = train_networks(
                    runner,
                    [member],
                    config.resources,
                    time_limit=None,
                    deadlines={},
                    expected_seconds={},
                    logs=None,
                )
                network = networks[member]
                for collection, scores in _score_by_collection(network, trial).items():
                    yield [collection, epochs, member.steps, network.cpu_seconds, *scores]


def _score_by_collection(trained: TrainedNetwork, trial: Trial) -> dict[str, list[float]]:
    """Return the mean scores on the valid split and on the fold that the network left out."""
    network = trained.load(torch.device("cpu"))
    held_out = [graph for graph in trial.folds[0] if graph.learnable and not graph.uniform]
    means = defaultdict(list)
    for graphs in (trial.validation, held_out):
        by_collection = defaultdict(list)
        for graph in graphs:
            example = _cut_to_a_test_file(graph).load_example()
            ((scores,),) = score_examples([network], [example], np.inf)
            by_collection[graph.file.collection].append(measure_score(example, scores))
        for collection in sorted(by_collection):
            means[collection].append(fmean(by_collection[collection]))
    return means


def _cut_to_a_test_file(graph: PreparedGraph) -> PreparedGraph:
    return replace(graph, sample=TEST_FILE) if graph.file.kind == "layout" else graph
