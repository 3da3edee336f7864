"""What a network costs on this machine, from a few steps and scores that are thrown away."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.models.device import Resources
from pipeline.models.inference import score
from pipeline.models.network import Network
from pipeline.support.arrays import Floats
from pipeline.training.batches import TrainingGraph, supervised
from pipeline.training.fitting import FittedNetwork, NewNetwork, Schedule, fit_network
from pipeline.training.member import Member

_TRAINED_ON, _SCORED = {"layout": 16, "tile": 128}, {"layout": 4, "tile": 8}  # graphs
_FEWEST_CONFIGS, _LONG_ENOUGH = 8, 0.5  # to score, and seconds

Sizes = Mapping[str, Mapping[str, Any]]  # by ID, the rows of graphs.parquet


@dataclass(frozen=True)
class Rates:
    """Seconds, for one network."""

    step: float
    scoring: Sequence[Floats]  # per graph tried, (2, tries): configs, and their seconds

    def to_score(self, most_configs: int | None) -> float:
        """An average graph, with at most that many of its configs."""
        return float(np.mean([np.interp(most_configs or math.inf, *c) for c in self.scoring]))


def rehearse(
    members: Sequence[Member],
    scored: Sequence[PreparedGraph],
    resources: Resources,
    seconds: float,
) -> Rates:
    """`members` are of one model, kind and collection. Training takes about `seconds` at most."""
    lead, kind = members[0], members[0].kind
    options, graphs = lead.options, [*scored, *(g for member in members for g in member.graphs)]
    sizes = sizes_of(graphs).rows_by_key("id", named=True, unique=True)
    per_step = options.graphs_per_step(kind, len(lead.graphs))
    options = replace(options.with_rates_times(1, graphs=per_step), accumulate=1)

    def fit(graphs: Sequence[PreparedGraph], steps: int) -> FittedNetwork:
        loaded = [TrainingGraph(partial(supervised, graph), graph.moments) for graph in graphs]
        schedule = Schedule("rehearsal", options, steps, 0, seconds=seconds)
        new = NewNetwork(lead.model, lead.collection)
        return fit_network(new, loaded, schedule, resources)

    visits: Counter[PreparedGraph] = Counter()
    for member in members:
        visits.update(dict(zip(member.graphs, member.visits, strict=True)))
    per_epoch = max(math.ceil(_TRAINED_ON[kind] / per_step), 2)
    # The largest shows the peak memory, and pays for torch's late imports.
    fit([max(visits, key=lambda graph: sizes[graph.file.id]["kept_nodes"])], 1)
    began = time.monotonic()
    # Over as many epochs as a batch serves, so that making it counts as much as it will.
    epochs = max(options.recipe(kind).reuse, 1)
    fitted = fit(_spread(visits, sizes, per_epoch * per_step), per_epoch * epochs)
    step = (time.monotonic() - began) / len(fitted.history.losses)
    tried = _spread(dict.fromkeys(scored or lead.graphs, 1), sizes, _SCORED[kind])
    network = fitted.result.network
    return Rates(step, [_scoring(network, graph, sizes, resources.memory) for graph in tried])


def _spread(
    weights: Mapping[PreparedGraph, float], sizes: Sizes, count: int
) -> list[PreparedGraph]:
    """A sample in proportion to `weights`, evenly spaced from the smallest to the largest."""
    graphs = sorted(weights, key=lambda graph: sizes[graph.file.id]["kept_nodes"])
    due = np.cumsum([weights[graph] for graph in graphs])
    return [graphs[i] for i in due.searchsorted((np.arange(count) + 0.5) / count * due[-1])]


def _scoring(network: Network[Any], graph: PreparedGraph, sizes: Sizes, memory: float) -> Floats:
    """Of ever more configs, until that takes long. The time for all is then extrapolated."""
    configs = min(graph.sample or math.inf, sizes[graph.file.id]["configs"])
    tries: list[tuple[float, float]] = []
    while len(tries) < 2 or (tries[-1][0] < configs and tries[-1][1] < _LONG_ENOUGH):
        count, began = _FEWEST_CONFIGS * 4 ** len(tries), time.monotonic()
        example = replace(graph, sample=int(min(count, configs))).example()
        if len(example.sites.opcode):
            score([network], [example], memory)
        tries.append((count, time.monotonic() - began))
    (fewer, shorter), (count, seconds) = tries[-2:]
    if count < configs:
        slope = max(seconds - shorter, 0) / (count - fewer)
        tries.append((configs, seconds + slope * (configs - count)))
    return np.array(tries).T
