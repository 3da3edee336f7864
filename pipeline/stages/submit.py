"""Stage 8: `submission.csv`, checked before it is written, and `bundle/`."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.bundle import Contents, write_bundle
from pipeline.formats.checking import require_valid
from pipeline.formats.dataset import Dataset
from pipeline.formats.submission import Row, submitted, write_submission
from pipeline.metrics import ranking_of
from pipeline.progress import log, some
from pipeline.stages.config import RunConfig
from pipeline.stages.featurize import table_of
from pipeline.stages.learn import Trial
from pipeline.stages.rerank import Scored, read_fitted
from pipeline.stages.train import WEIGHTS


def write_rankings(
    path: Path, scored: Sequence[Scored], split: str, order: Sequence[str], seed: int
) -> list[str]:
    """Returns the IDs written. Those in `order` come first, in that order."""
    shards = [shard for shard in scored if shard.items[0].file.split == split]
    if not shards:
        log.warning("there are no %s files, so %s is not written", split, path.name)
        return []
    rankings = {
        item.file.id: submitted(item.file.kind, ranking_of(table["blend"].to_numpy(), seed))
        for shard in shards
        for item, table in shard.tables()
    }
    rankings = {name: rankings[name] for name in [*order, *rankings] if name in rankings}
    items = [item for shard in shards for item in shard.items]
    sizes = dict(table_of(items).select("id", "configs").iter_rows())
    rows = [Row(line, *row) for line, row in enumerate(rankings.items(), start=2)]
    require_valid(str(path), rows, {item.file.id: sizes[item.file.id] for item in items})
    write_submission(path, rankings)
    log.info("submit: wrote %s (%d rows)", path, len(rows))
    return list(rankings)


def warn_if_partial(dataset: Dataset, written: Sequence[str]) -> None:
    if lacking := dataset.lacking(written):
        log.warning(
            "Kaggle will not accept this submission alone: it has no rows for %s. "
            "`tpurank blend` merges it with others.",
            some(lacking),
        )
    expected = dataset.sample_ids()
    if expected and (extra := sorted(set(written) - set(expected))):
        log.warning("not in sample_submission.csv, so Kaggle will not accept: %s", some(extra))


def save_bundle(config: RunConfig, trials: Sequence[Trial], *, simulated: bool) -> None:
    networks = {
        name: [(member.task.folder / WEIGHTS).read_bytes() for member in members]
        for trial in trials
        for name, members in [
            (trial.ensemble.kind, trial.ensemble.joint),
            *trial.ensemble.own.items(),
        ]
    }
    rerankers = {
        t.ensemble.kind: read_fitted(t.reranker.folder).reranker for t in trials if t.reranker
    }
    contents = Contents(
        config.prune, config.featurize, simulated, networks, dict(rerankers.items())
    )
    write_bundle(config.out / "bundle", contents)
    log.info("submit: wrote %s", config.out / "bundle")
