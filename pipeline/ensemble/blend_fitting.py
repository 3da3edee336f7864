"""Choosing the blend's weights, on graphs that the scorers did not train on.

A *case* is a collection, and whether the architecture is familiar. Each case is fitted alone:

1. The first model leads, unless another is clearly better on its own.
2. The *helpers*, which are the reranker and the rules, start at their default weights. The models
   that are about as good as the lead share the rest. Coordinate ascent then finds the best weights.
   With n graphs those count n / (n + 12), and the starting weights the rest. A scorer that does
   harm yields to the lead.
3. Each further model joins only if the blend is clearly better with it. On familiar architectures,
   one that is about as good as the lead need only do no harm. The fold networks train briefly, so
   they cannot tell which of two such models ends up better, and their mean is safer than either.

On new layout architectures, a gain often comes from one odd graph and does not carry over to the
next. There the helpers too need a clear gain, and "clear" means two standard errors, not one.

A case with no graphs follows the nearest case that has some.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from pipeline.ensemble.blend import Scale, Weights, comparable, shortlisted, weighted_mean
from pipeline.ensemble.score_table import RERANKER, ScoreTable
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import graph_score, ranking_of
from pipeline.support.arrays import Floats, tau_between

_STEPS = (0.4, 0.2, 0.1)
_HALF_SURE_AT = 12  # graphs
_LEAST_SCORE = {"layout": -1, "tile": 0.5}  # a slowdown has no bound, and one must not decide all
_USUAL_SCATTER = {"layout": 0.02, "tile": 0.005}  # of a gain between graphs; counts as one graph


class Case(NamedTuple):
    collection: str
    familiar: bool

    @property
    def kind(self) -> Kind:
        return COLLECTIONS[self.collection].kind

    @property
    def is_new_layout(self) -> bool:
        return self.kind == "layout" and not self.familiar


@dataclass(frozen=True)
class HeldOutGraph:
    collection: str
    architecture: str
    table: ScoreTable

    @property
    def case(self) -> Case:
        """Candidates count as searched if they look so, whichever folder they are in."""
        collection, evidence = COLLECTIONS[self.collection], self.table.search_evidence
        if evidence is not None:
            collection = replace(collection, search="default" if evidence > 0.5 else "random")
        return Case(collection.name, self.table.is_familiar)


@dataclass(frozen=True)
class Blender:
    models: Sequence[str]  # the first leads by default
    helpers: Mapping[Case, Weights] = field(default_factory=dict)  # their default weights
    shortlist: int | None = None
    scale: Scale = "rank"
    seed: int = 0
    fold_share: float = 1  # the fold networks' steps, as a share of the full network's

    def fit(self, graphs: Sequence[HeldOutGraph]) -> dict[Case, Weights]:
        """The weights of every case of the dataset. There must be at least one graph."""
        fitted = {case: self.fit_case(alike) for case, alike in by_case(graphs).items()}
        cases = map(Case._make, product(COLLECTIONS, [False, True]))
        every = {case: fitted.get(case) or self._following_kin(case, fitted) for case in cases}
        return {case: self._discounted(w) if case.familiar else w for case, w in every.items()}

    def fit_case(self, graphs: Sequence[HeldOutGraph]) -> Weights:
        present = [name for name in self.models if name in graphs[0].table.scores]
        lead, *others = self._by_merit(graphs, present)
        used = [lead]
        weights, scores = self._weighed(graphs, used)
        for name in others:
            tried, better = self._weighed(graphs, [*used, name])
            judge = self.judge(graphs, [*used, name])
            is_peer = graphs[0].case.familiar and name in judge.peers_of(lead)
            if tried[name] and (is_peer or judge.is_clear_gain(better - scores)):
                used, weights, scores = [*used, name], tried, better
        if graphs[0].case.familiar:
            weights |= self._evened(weights, self.judge(graphs, used).peers_of(lead))
        return dict.fromkeys(present, 0.0) | weights

    def judge(self, graphs: Sequence[HeldOutGraph], models: Sequence[str]) -> "Judge":
        """For blends of these models and any helpers, on graphs of one case."""
        return Judge(graphs, models, self)

    def _by_merit(self, graphs: Sequence[HeldOutGraph], models: Sequence[str]) -> list[str]:
        """The lead, and then the other models that are worth trying, from the best down.

        The top five of a few kernels can favour noise by luck. So a model must also rank whole
        lists better than chance, and at least half as well as the best model.
        """
        if len(models) == 1:
            return list(models)
        judge = self.judge(graphs, models)
        taus = {name: judge.mean_tau(name) for name in models}
        least = max(max(taus.values()) / 2, 3 * judge.tau_by_chance)
        alone = {name: self.judge(graphs, [name]).scores({name: 1}) for name in models}
        worthy = [name for name in models if taus[name] >= least] or [models[0]]
        worthy.sort(key=lambda name: -judge.mean(alone[name]))
        first = models[0]
        if first in worthy and not judge.is_clear_gain(alone[worthy[0]] - alone[first]):
            return list(dict.fromkeys([first, *worthy]))
        return worthy

    def _weighed(
        self, graphs: Sequence[HeldOutGraph], models: Sequence[str]
    ) -> tuple[Weights, Floats]:
        """Step 2 for these models, of which the first leads; and each graph's score with that."""
        judge, lead = self.judge(graphs, models), models[0]
        helpers = self.helpers.get(graphs[0].case, {})
        peers = judge.peers_of(lead)
        share = max(1 - sum(helpers.values()), 0) / len(peers)
        start = dict.fromkeys(models, 0.0) | dict.fromkeys(peers, share) | helpers
        best, count = _climbed(start, judge.score), judge.graph_weights.sum()
        sure = float(count / (count + _HALF_SURE_AT))
        weights = {name: sure * best[name] + (1 - sure) * start[name] for name in start}
        for name in list(start)[1:]:
            without = weights | {name: 0, lead: weights[lead] + weights[name]}
            if weights[name] and not judge.is_better(weights, than=without):
                weights = without
        # Two scorers can do harm together although it helps to remove neither.
        alone = dict.fromkeys(weights, 0.0) | {lead: 1.0}
        weights = max(weights, alone, key=judge.score)
        return weights, judge.scores(weights)

    def _evened(self, weights: Weights, peers: Sequence[str]) -> Weights:
        """The differences between the peers' weights, cut to the fold networks' share."""
        mean = sum(weights[name] for name in peers) / len(peers)
        return {name: mean + self.fold_share * (weights[name] - mean) for name in peers}

    def _following_kin(self, case: Case, fitted: Mapping[Case, Weights]) -> Weights:
        """The models share their weight as in the nearest case.

        The helpers' weights carry over only from the same case of the other source, since each
        suits its own candidates. Otherwise they keep their defaults, unless they did harm there
        or the architecture is new.
        """
        own = COLLECTIONS[case.collection]

        def distance(other: Case) -> list[bool]:
            its = COLLECTIONS[other.collection]
            differs = [own.kind != its.kind, case.familiar != other.familiar]
            return [*differs, own.search != its.search, own.source != its.source]

        nearest = min(sorted(fitted), key=distance)
        kin = fitted[nearest]
        if not any(distance(nearest)[:-1]):
            return kin
        defaults = self.helpers.get(case, {})
        trusted = {name: bool(kin.get(name, 1)) and not case.is_new_layout for name in defaults}
        helpers = {name: weight * trusted[name] for name, weight in defaults.items()}
        models = {name: kin[name] for name in self.models if name in kin}
        models = models if any(models.values()) else {self.models[0]: 1}
        share = max(1 - sum(helpers.values()), 0) / sum(models.values())
        return {name: share * weight for name, weight in models.items()} | helpers

    def _discounted(self, weights: Weights) -> Weights:
        """On familiar graphs, the reranker corrects errors of the briefly trained fold networks.

        The full network no longer makes most of those, so the reranker keeps only `fold_share` of
        its weight. The rest goes to the models that have weight, or else to the first model.
        """
        kept = {name: self.fold_share * weights[name] for name in [RERANKER] if name in weights}
        freed = sum(weights[name] - kept[name] for name in kept)
        models = {name: weights[name] for name in self.models if weights.get(name)}
        models = models or {self.models[0]: 1}
        total = sum(models.values())
        return weights | kept | {n: weights[n] + freed * w / total for n, w in models.items()}


class Judge:
    """Scores blends on the graphs of one case, by the competition's metric."""

    def __init__(
        self, graphs: Sequence[HeldOutGraph], models: Sequence[str], blender: Blender
    ) -> None:
        self._graphs, self._models, self._blender = graphs, models, blender
        self._kind, self._is_new = graphs[0].case.kind, graphs[0].case.is_new_layout
        # Many sizes of a new architecture say no more about new architectures than one does.
        sizes = Counter(graph.architecture for graph in graphs)
        weights = [1 / sizes[graph.architecture] if self._is_new else 1 for graph in graphs]
        self.graph_weights = np.array(weights)

    @cached_property
    def _shortlists(self) -> list[tuple[Floats, dict[str, Floats]]]:
        """Per graph: the shortlisted rows of its file, and the scorers' comparable scores there."""
        found = []
        for table in (graph.table for graph in self._graphs):
            configs = shortlisted(table, self._models, self._blender.shortlist)
            rows = np.flatnonzero(np.isin(table.number, configs))
            place = configs.searchsorted(table.number[rows])
            scores = comparable(table, list(table.scores), configs, self._blender.scale)
            found.append((rows, {name: each[place] for name, each in scores.items()}))
        return found

    def scores(self, weights: Weights) -> Floats:
        """(graphs,)."""
        found = []
        for graph, (rows, scores) in zip(self._graphs, self._shortlists, strict=True):
            ranking = rows[ranking_of(weighted_mean(scores, weights), self._blender.seed)]
            found.append(graph_score(self._kind, ranking, graph.table.runtime))
        return np.maximum(found, _LEAST_SCORE[self._kind])

    def score(self, weights: Weights) -> float:
        return self.mean(self.scores(weights))

    def mean(self, by_graph: Floats) -> float:
        return float(np.average(by_graph, weights=self.graph_weights))

    def mean_tau(self, scorer: str) -> float:
        tables = (graph.table for graph in self._graphs)
        return self.mean(np.array([tau_between(t.by_row(scorer), t.runtime) for t in tables]))

    @property
    def tau_by_chance(self) -> float:
        """The standard deviation of `mean_tau` for random scores."""
        variances = np.array([4 / (9 * len(graph.table.counts)) for graph in self._graphs])
        return float(np.sqrt(self.graph_weights**2 @ variances) / self.graph_weights.sum())

    def is_clear_gain(self, gains: Floats) -> bool:
        """Whether the mean of these gains per graph exceeds one or two standard errors."""
        mean, count = self.mean(gains), self.graph_weights.sum()
        squares = self.graph_weights @ (gains - mean) ** 2 + _USUAL_SCATTER[self._kind] ** 2
        return bool(mean > (2 if self._is_new else 1) * np.sqrt(squares) / count)

    def peers_of(self, lead: str) -> list[str]:
        """The models that are about as good as the lead, which is one of them."""
        least = self.score({lead: 1}) - _USUAL_SCATTER[self._kind]
        return [name for name in self._models if self.score({name: 1}) >= least]

    def is_better(self, weights: Weights, than: Weights) -> bool:
        gains = self.scores(weights) - self.scores(than)
        return self.is_clear_gain(gains) if self._is_new else self.mean(gains) >= 0


def by_case(graphs: Sequence[HeldOutGraph]) -> dict[Case, list[HeldOutGraph]]:
    found = defaultdict(list)
    for graph in graphs:
        found[graph.case].append(graph)
    return found


def by_collection(weights: Mapping[Case, Weights], kind: Kind) -> list[dict[str, Weights]]:
    """As a `Blend` holds them: those for new architectures, and those for familiar ones."""
    names = [name for name, each in COLLECTIONS.items() if each.kind == kind]
    return [
        {name: weights[Case(name, familiar)] for name in names}
        for familiar in (False, kind == "layout")
    ]


def _climbed(weights: Weights, score: Callable[[Weights], float]) -> Weights:
    """Better weights, found by moving one scorer's at a time."""
    best = score(weights)
    for step, name in product(_STEPS, weights):
        for tried in (_moved(weights, name, step), _moved(weights, name, -step)):
            if tried != weights and (better := score(tried)) > best:
                weights, best = tried, better
    return weights


def _moved(weights: Weights, name: str, step: float) -> Weights:
    changed = weights | {name: max(weights[name] + step, 0)}
    total = sum(changed.values())
    return {each: weight / total for each, weight in changed.items()} if total else weights
