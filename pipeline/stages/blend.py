"""Stage 7: the blend's weights are fitted out of fold, and every graph gets its final scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import fmean

from pipeline.engine.task import Task
from pipeline.ensemble.blend import Blend, FittedBlend, Weights
from pipeline.ensemble.blend_fitting import Blender, Case, HeldOutGraph, by_collection
from pipeline.ensemble.scored_shard import ScoredShard, out_of_fold
from pipeline.ensemble.score_table import BLEND, FIRST, RERANKER
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.graph import Kind
from pipeline.models.rules import rules_for
from pipeline.rerank.fitting import FittedReranker
from pipeline.rerank.settings import RerankSettings
from pipeline.support.arrays import fixed_sample, tau_between
from pipeline.support.entry import Entry

_MOST_TO_WEIGH = {"layout": 400, "tile": 1500}  # graphs; more would change the weights little
_MOST_TO_COMPARE = 100


def fit_blends(runner, scores, rerankers, options):
    return runner.run_by_key(
        {t: _fit_task(t, out_of_fold(s), rerankers.get(t), options) for t, s in scores.items()}
    )


def _fit_task(trial, shards, reranker, options):
    helpers = {
        case: _default_weights(case, trial, reranker, options)
        for name in COLLECTIONS
        for case in (Case(name, False), Case(name, True))
    }
    shortlist = options.shortlist if trial.kind == "tile" else None
    stacked = reranker.reranker.models if reranker else ()
    full, *others = trial.members_of(FIRST)
    share = next((min(each.steps / full.steps, 1) for each in others if each.fold is not None), 1)
    blender = Blender(list(trial.models), helpers, shortlist, "rank", trial.seed, share)
    decisive = [blender.models, list(helpers.values()), shortlist, blender.seed, share]
    return Task(
        "blend",
        [trial.kind, [shard.key for shard in shards], trial.architectures, decisive],
        partial(_build_fit, blender, trial.kind, shards, dict(trial.architectures), stacked),
        FittedBlend.read,
        modules=["scipy.stats"],
    )


def _default_weights(case, trial, reranker, options):
    weights = {RERANKER: options.weight} if reranker else {}
    features = trial.models[FIRST].featurize
    if options.rules and (rules := rules_for(COLLECTIONS[case.collection].search, features)):
        share = 0 if case.familiar else min(options.rule_weight, 1 - sum(weights.values()))
        weights |= dict.fromkeys(rules, share / len(rules))
    return weights


def _build_fit(
    blender: Blender,
    kind: Kind,
    shards: Sequence[ScoredShard],
    architectures: Mapping[str, str],
    stacked: Sequence[str],
    folder: Path,
) -> None:
    places = [(shard, index) for shard in shards for index in range(len(shard.graphs))]
    places = [(s, i) for s, i in places if s.graphs[i].has_plausible_runtimes] or places
    places.sort(key=lambda place: place[0].graphs[place[1]].sort_key)
    graphs = []
    for shard, i in (places[n] for n in sorted(fixed_sample(len(places), _MOST_TO_WEIGH[kind]))):
        file = shard.graphs[i].file
        graphs.append(
            HeldOutGraph(file.collection, architectures[file.family], shard.read_table(i))
        )
    weights = blender.fit(graphs) if graphs else {case: {FIRST: 1.0} for case in blender.helpers}
    new, familiar = by_collection(weights, kind)
    blend = Blend(new, familiar, blender.models, blender.shortlist, stacked)
    shown = _scores(blender, graphs, weights), _similarity(graphs, weights)
    FittedBlend(blend, *shown).write(folder)


def _scores(
    blender: Blender, graphs: Sequence[HeldOutGraph], weights: Mapping[Case, Weights]
) -> dict[str, dict[str, float]]:
    """By collection: the score of each scorer that was weighed, and that of the blend."""
    found = defaultdict[str, defaultdict[str, list[float]]](lambda: defaultdict(list))
    for graph in graphs:
        own = weights[graph.case]
        for name, tried in ({name: {name: 1.0} for name in own} | {BLEND: own}).items():
            models = [each for each in blender.models if tried.get(each)] or [FIRST]
            found[graph.collection][name].append(blender.judge([graph], models).score(tried))
    return {name: {k: fmean(v) for k, v in scores.items()} for name, scores in found.items()}


def _similarity(
    graphs: Sequence[HeldOutGraph], weights: Mapping[Case, Weights]
) -> dict[str, dict[str, float]]:
    """The mean Kendall tau between the rankings of each two scorers that were weighed."""
    tables = [graph.table for graph in graphs[:: len(graphs) // _MOST_TO_COMPARE + 1]]
    names = dict.fromkeys(name for graph in graphs for name in weights[graph.case])
    found = {name: {name: 1.0} for name in names}
    for one, other in combinations(names, 2):
        taus = [tau_between(table.by_row(one), table.by_row(other)) for table in tables]
        found[one][other] = found[other][one] = fmean(taus)
    return found
