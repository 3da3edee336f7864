"""Timing one kind of network by a *rehearsal*: a few steps and scores that are thrown away."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.data.prepared import PreparedGraph, read_sizes
from pipeline.models.device import Resources
from pipeline.models.inference import score_examples
from pipeline.models.network import Network
from pipeline.support.arrays import Floats
from pipeline.training.batches import TrainingGraph, load_supervised
from pipeline.training.fitting import build_network, fit_network
from pipeline.training.member import Member

_GRAPHS_TRAINED_ON = {"layout": 16, "tile": 128}
_GRAPHS_SCORED = {"layout": 4, "tile": 8}
_BOOSTING_ROUNDS = 100
_FEWEST_CONFIGS = 8  # that scoring is timed on
_LONG_ENOUGH = 0.5  # seconds of scoring, from which the rest is extrapolated

Sizes = Mapping[str, Mapping[str, Any]]  # by ID, the rows of graphs.parquet


@dataclass(frozen=True)
class Rates:
    """The seconds that one network takes."""

    scoring: Sequence[Floats]  # per graph tried, (2, tries): numbers of configs, and their seconds
    per_step: float = 0
    # Boosting reads all graphs at its start, and again in each step.
    per_graph: float = 0
    per_graph_and_step: float = 0
    has_passes: bool = False  # scoring makes several passes, and `scoring` is the time of one

    def seconds_to_train(self, member: Member) -> float:
        per_graph = self.per_graph + member.steps * self.per_graph_and_step
        return member.steps * self.per_step + len(member.graphs) * per_graph

    def seconds_to_score(self, most_configs: int | None) -> float:
        """Return the time for an average graph, with at most that many of its configs."""
        configs = most_configs or math.inf
        return float(np.mean([np.interp(configs, *curve) for curve in self.scoring]))


def rehearse(
    members: Sequence[Member],
    targets: Sequence[PreparedGraph],
    resources: Resources,
    seconds: float,
) -> Rates:
    """Time members of one model, kind and collection. Training takes about `seconds` at most."""
    member = members[0]
    kind = member.kind
    recipe = member.settings.recipe(kind)
    visits: Counter[PreparedGraph] = Counter()
    for other in members:
        visits.update(dict(zip(other.graphs, other.visits, strict=True)))
    sizes = read_sizes([*targets, *visits]).rows_by_key("id", named=True, unique=True)

    reads_all_graphs = recipe.graphs is None
    per_step = member.settings.graphs_per_step(kind, len(member.graphs))
    if reads_all_graphs:
        per_step = min(per_step, _GRAPHS_TRAINED_ON[kind])
    settings = replace(member.settings.with_recipes(graphs=per_step), accumulate=1)
    time_training = partial(_time_training, replace(member, settings=settings), resources, seconds)

    # The largest graph shows the peak memory, and pays for torch's late imports.
    time_training([max(visits, key=lambda graph: sizes[graph.file.id]["kept_nodes"])], 1)
    if reads_all_graphs:
        graphs = _sample_by_size(visits, sizes, per_step)
        _, _, start_up = time_training(graphs, 1)
        network, steps, elapsed = time_training(graphs, _BOOSTING_ROUNDS)
        per_round = max(elapsed - start_up, 0) / max(steps - 1, 1)
        rates = Rates([], per_graph=start_up / per_step, per_graph_and_step=per_round / per_step)
    else:
        # It trains for as many epochs as a batch serves, so that making one counts as it will.
        steps_per_epoch = max(math.ceil(_GRAPHS_TRAINED_ON[kind] / per_step), 2)
        graphs = _sample_by_size(visits, sizes, steps_per_epoch * per_step)
        network, steps, elapsed = time_training(graphs, steps_per_epoch * (recipe.reuse or 1))
        rates = Rates([], per_step=elapsed / steps)

    has_passes = network.passes > 1
    network.passes = 1
    scored = _sample_by_size(
        dict.fromkeys(targets or member.graphs, 1), sizes, _GRAPHS_SCORED[kind]
    )
    scoring = [_time_scoring(network, graph, sizes, resources.memory) for graph in scored]
    return replace(rates, scoring=scoring, has_passes=has_passes)


def _time_training(
    member: Member,
    resources: Resources,
    seconds: float,
    graphs: Sequence[PreparedGraph],
    steps: int,
) -> tuple[Network[Any], int, float]:
    """Train a new network, and return it with the steps that it had time for and their seconds."""
    began = time.monotonic()
    deadline = time.time() + seconds
    training = [TrainingGraph(partial(load_supervised, g), g.read_moments) for g in graphs]
    network = build_network(member.model, training, 0, resources.claim(), member.collection).network
    history = fit_network(
        network,
        training,
        member.settings,
        resources,
        name="rehearsal",
        steps=steps,
        seed=0,
        deadline=deadline,
    )
    return network, len(history.losses), time.monotonic() - began


def _time_scoring(
    network: Network[Any], graph: PreparedGraph, sizes: Sizes, memory: float
) -> Floats:
    """Score ever more of the graph's configs until that takes long, and extrapolate to all."""
    all_configs = min(graph.sample or math.inf, sizes[graph.file.id]["configs"])
    counts: list[float] = []
    seconds: list[float] = []
    while len(counts) < 2 or (counts[-1] < all_configs and seconds[-1] < _LONG_ENOUGH):
        counts.append(_FEWEST_CONFIGS * 4 ** len(counts))
        began = time.monotonic()
        example = replace(graph, sample=int(min(counts[-1], all_configs))).load_example()
        if len(example.sites.opcode):
            score_examples([network], [example], memory)
        seconds.append(time.monotonic() - began)
    if counts[-1] < all_configs:
        slope = max(seconds[-1] - seconds[-2], 0) / (counts[-1] - counts[-2])
        seconds.append(seconds[-1] + slope * (all_configs - counts[-1]))
        counts.append(all_configs)
    return np.array([counts, seconds])


def _sample_by_size(
    weights: Mapping[PreparedGraph, float], sizes: Sizes, count: int
) -> list[PreparedGraph]:
    """Sample in proportion to `weights`, evenly spaced from the smallest graph to the largest."""
    graphs = sorted(weights, key=lambda graph: sizes[graph.file.id]["kept_nodes"])
    cumulative = np.cumsum([weights[graph] for graph in graphs])
    points = (np.arange(count) + 0.5) / count * cumulative[-1]
    return [graphs[i] for i in cumulative.searchsorted(points)]
