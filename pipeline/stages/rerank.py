"""Stage 6: LightGBM learns from the first model's out-of-fold scores, and scores every graph.

A training graph is scored by trees that did not train on its fold, so the blend can trust that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pipeline.engine.task import Gathered, Task
from pipeline.ensemble.result import Result, ScoredShard
from pipeline.ensemble.score_table import FIRST, RERANKERS, ScoreTable, write_tables
from pipeline.features.featurizer import feature_modules
from pipeline.features.moments import sample_columns
from pipeline.formats.records import read_record, write_records
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.rerank.features import Candidates, candidates
from pipeline.rerank.fitting import FittedReranker, Fitter, HeldOut
from pipeline.rerank.settings import RerankSettings
from pipeline.support.entry import Entry

_CANDIDATES = "candidates.bin"


def task(result: Result, prior: Prior, options: RerankSettings, memory: float) -> Gathered[Result]:
    if not (options.enabled and result.out_of_fold):
        return Gathered([], lambda: result)
    trial = result.trial
    # The reranker reads the first model alone, so another model in the ensemble changes no key.
    shards = [replace(each, entries={FIRST: each.entries[FIRST]}) for each in result.shards]
    of_trees = replace(options, rules=False, weight=0, rule_weight=0)  # those are the blend's
    work = _Reranking(of_trees, prior, memory)
    modules = feature_modules(shards[0].graphs[0].features, trial.kind)
    columns = [
        Task[Entry](
            "rerank (columns)",
            [shard.key, prior, options.for_tables, options.compares_configs(trial.kind)],
            partial(work.build_columns, shard),
            modules=modules,
        )
        for shard in shards
    ]
    held = [each for each in shards if each.fold is not None]
    fit = Task[Entry](
        "rerank (fit)",
        [[(s.fold, s.key) for s in held], work.options, trial.architectures, trial.split.seed],
        partial(work.build_fit, held, dict(trial.architectures), trial.split.seed),
        needs=[own for own, shard in zip(columns, shards, strict=True) if shard.fold is not None],
        modules=["scipy.stats", *modules],
    )
    scores = [
        Task[Entry]("rerank", [s.key, s.fold], partial(_build_scores, s), needs=[fit, own])
        for own, s in zip(columns, shards, strict=True)
    ]

    def combine(fitted: Entry, *entries: Entry) -> Result:
        pairs = zip(result.shards, entries, strict=True)
        scored = [shard.with_entries({RERANKERS[0]: entry}) for shard, entry in pairs]
        return replace(result, shards=scored, reranker=fitted)

    return Gathered([fit, *scores], combine)


@dataclass(frozen=True)
class _Reranking:
    options: RerankSettings
    prior: Prior
    memory: float

    def build_columns(self, shard: ScoredShard, folder: Path) -> None:
        found, how = [], (self.prior, self.options, self.memory)
        for graph, table in shard.tables():
            network = NetworkScores(table.scores[FIRST], table.familiarity)
            with_pairs = self.options.compares_configs(graph.file.kind)
            found.append(candidates(graph.example(), network, *how, with_pairs=with_pairs))
        write_records(folder / _CANDIDATES, found)

    def build_fit(
        self,
        shards: Sequence[ScoredShard],
        architectures: dict[str, str],
        seed: int,
        folder: Path,
        *columns: Entry,
    ) -> None:
        graphs = []
        for shard, entry in zip(shards, columns, strict=True):
            assert shard.fold is not None
            for index, graph in enumerate(shard.graphs):
                load = partial(read_record, Candidates, entry / _CANDIDATES, index)
                architecture = architectures[graph.file.family]
                graphs.append(HeldOut(architecture, shard.fold, load, graph.weight))
        first = shards[0].graphs[0].example()
        names = list(sample_columns(first).names)
        Fitter(first.kind, names, self.options, seed).fit(graphs).write(folder)


def _build_scores(shard: ScoredShard, folder: Path, fit: Entry, columns: Entry) -> None:
    fitted, places = FittedReranker.read(fit.folder), range(len(shard.graphs))
    reranker = fitted.reranker if shard.fold is None else fitted.by_fold[shard.fold]
    found = reranker.scores([read_record(Candidates, columns / _CANDIDATES, i) for i in places])

    def table(index: int) -> ScoreTable:
        return replace(shard.table(index), scores=dict(zip(RERANKERS, found[index], strict=False)))

    write_tables(folder, map(table, places))
