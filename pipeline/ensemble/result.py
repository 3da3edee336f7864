"""All that the stages have made of one trial. The metrics and the run's files are made from it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.blend import FittedBlend
from pipeline.ensemble.score_table import FIRST_MODEL, RERANKER, ScoreTable
from pipeline.ensemble.scored_shard import ScoredShard, out_of_fold
from pipeline.ensemble.trial import Trial
from pipeline.rerank.fitting import FittedReranker
from pipeline.training.member import Member, TrainedNetwork


@dataclass(frozen=True)
class Result:
    trial: Trial
    networks: Mapping[Member, TrainedNetwork]
    shards: Sequence[ScoredShard]
    reranker: FittedReranker | None
    blend: FittedBlend

    @property
    def target_shards(self) -> list[ScoredShard]:
        return [shard for shard in self.shards if shard.fold is None]

    @property
    def held_out_shards(self) -> list[ScoredShard]:
        """The training files' shards. Uniform draws only served the fitting, and are left out."""
        return [shard for shard in out_of_fold(self.shards) if not shard.graphs[0].uniform]

    @property
    def kept_models(self) -> list[str]:
        """The models that the blend needs. The bundle holds only these."""
        weighted = self.blend.blend.scorers
        if RERANKER in weighted:  # it reads them all
            return list(self.trial.models)
        return [name for name in self.trial.models if name == FIRST_MODEL or name in weighted]

    def read_tables(
        self, shards: Iterable[ScoredShard]
    ) -> Iterator[tuple[PreparedGraph, ScoreTable]]:
        """Yield each graph of those shards with its scores, to which the blend's are added."""
        for shard in shards:
            for graph, table in shard.read_tables():
                yield graph, self.blend.blend.apply(table, graph.file.collection)

    def read_labelled_tables(
        self, shards: Iterable[ScoredShard]
    ) -> Iterator[tuple[PreparedGraph, ScoreTable]]:
        tables = self.read_tables(shard for shard in shards if shard.split != "test")
        return ((graph, table) for graph, table in tables if graph.labelled)
