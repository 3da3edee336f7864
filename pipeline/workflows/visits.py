"""How often training comes to each graph, relative to the others. No target's label is read."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.trial import Trial
from pipeline.graph.signatures import RELATED_FROM, jaccard
from pipeline.support.arrays import Floats
from pipeline.training.settings import TrainSettings


def plan_visits(
    graphs: Sequence[PreparedGraph], trial: Trial, settings: TrainSettings
) -> list[float]:
    """Share the visits out among one member's training graphs."""
    if not settings.balance:
        return [1.0] * len(graphs)
    if trial.kind == "tile":
        return [graph.weight for graph in graphs]
    balanced = _balance_architectures(graphs, trial)
    aimed = _aim_at_targets(graphs, trial)
    if not (settings.aim and aimed.any()):
        return balanced.tolist()
    visits = (1 - settings.aim) * balanced / balanced.sum() + settings.aim * aimed / aimed.sum()
    return visits.round(12).tolist()


def _balance_architectures(graphs: Sequence[PreparedGraph], trial: Trial) -> Floats:
    """The n sizes of one architecture count as sqrt(n) graphs, and a noisy graph for less."""
    groups = [(trial.architectures[graph.file.family], graph.file.search) for graph in graphs]
    sizes = Counter(groups)
    return np.array(
        [graph.weight / sizes[group] ** 0.5 for graph, group in zip(graphs, groups, strict=True)]
    )


def _aim_at_targets(graphs: Sequence[PreparedGraph], trial: Trial) -> Floats:
    """Each target shares its part of the competition's score among its relatives."""
    claims = np.array([graph.weight * trial.likeness[graph.file.family] for graph in graphs])
    totals = claims.sum(axis=0)  # (targets,)
    shares = claims / np.where(totals > 0, totals, 1)
    collections = Counter(target.file.collection for target in trial.targets)
    return shares @ np.array([1 / collections[t.file.collection] for t in trial.targets])


def measure_likeness(
    training: Sequence[PreparedGraph], targets: Sequence[PreparedGraph]
) -> dict[str, Floats]:
    """Return for each family of layout graphs its (targets,) likeness: 0 unless it is related."""
    graph_of_family = {graph.file.family: graph for graph in training}
    graphs = [*graph_of_family.values(), *targets]
    index = jaccard([graph.read_moments().signatures for graph in graphs])
    to_targets = index[: len(graph_of_family), len(graph_of_family) :]
    likeness = np.where(to_targets >= RELATED_FROM, to_targets**2, 0)
    return dict(zip(graph_of_family, likeness, strict=True))
