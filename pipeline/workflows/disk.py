"""The disk that a run needs, so that one which cannot fit ends before it has cost anything."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pipeline.data.prepared import read_sizes
from pipeline.data.tree import GraphFile
from pipeline.engine.runner import Runner
from pipeline.ensemble.scored_shard import ScoredShard
from pipeline.ensemble.trial import Trial
from pipeline.formats.npz import count_configs
from pipeline.stages import ingest, predict
from pipeline.support.errors import InputError
from pipeline.support.progress import format_size
from pipeline.workflows.config import CvConfig, RunConfig
from pipeline.workflows.plan import Plan, find_untrained

# These were measured on `tpurank demo --scale 0.1`. They are bytes per config of a file:
_INGESTED = {"layout": 10, "tile": 20}
_FEATURIZED = {"layout": 15, "tile": 25}
# These are bytes per config that is scored:
_ROWS_AND_RULES = 18
_MODEL = 5
_RERANKER = 8
_SCORE_TABLE = 42  # in scores.parquet


@dataclass(frozen=True)
class DiskNeeds:
    """The bytes that a run will add."""

    cache: Mapping[str, int]  # by a name that is the same in all jobs that will share those bytes
    score_table: int


def require_room_to_read(runner: Runner, config: RunConfig, files: Sequence[GraphFile]) -> None:
    """Refuse a run whose unread files, with their scores, will not fit. It reads only headers."""
    graphs = 0
    scored_configs = 0
    for file in chain.from_iterable(ingest.find_unread(runner, files)):
        with suppress(InputError):  # ingest reports all the bad files together
            configs = count_configs(file.path, file.kind)
            graphs += configs * _INGESTED[file.kind]
            if config.reaches("featurize"):
                graphs += configs * _FEATURIZED[file.kind]
            is_held_out_whole = file.kind == "tile" and config.uses_folds("tile")
            if file.split != "train" or is_held_out_whole:
                scored_configs += configs
    if config.dry_run or not config.reaches("predict"):
        scored_configs = 0
    cache = {"graphs": graphs, "scores": scored_configs * (_ROWS_AND_RULES + _MODEL)}
    _require_room(config, DiskNeeds(cache, scored_configs * _table_bytes_per_config(config)))


def require_room_to_train(runner: Runner, plan: Plan) -> None:
    """A run that has nothing to train has nothing to lose, so it may try."""
    if find_untrained(runner, plan):
        _require_room(plan.config, estimate_disk(runner, plan))


def estimate_disk(runner: Runner, plan: Plan) -> DiskNeeds:
    """A network that is in the cache is taken to have its scores there too."""
    config = plan.config
    if not config.reaches("predict") or config.member is not None:
        return DiskNeeds({}, 0)
    untrained = find_untrained(runner, plan)
    cache = {}
    configs_in_table = 0
    for trial in plan.trials:
        shards = predict.list_shards(trial, config.predict)
        if not shards:
            continue
        scored_configs = _count_scored_configs(trial, shards)
        rules = predict.rules_task(trial, shards[-1], config.prior)
        if not runner.has(rules):
            cache[f"rules {rules.key([])}"] = scored_configs * _ROWS_AND_RULES
        for model in trial.models:
            tasks = [untrained[member] for member in trial.members_of(model) if member in untrained]
            if tasks:
                cache[f"model {tasks[0].key([])}"] = scored_configs * _MODEL
        tasks = [untrained[member] for member in trial.members if member in untrained]
        if tasks and trial.folds and config.rerank.enabled and config.reaches("rerank"):
            cache[f"reranker {tasks[0].key([])}"] = scored_configs * _RERANKER
        if isinstance(config, CvConfig):  # its table has only the targets
            shards = [shard for shard in shards if shard.fold is None]
        configs_in_table += _count_scored_configs(trial, shards)
    return DiskNeeds(cache, configs_in_table * _table_bytes_per_config(config))


def _count_scored_configs(trial: Trial, shards: Sequence[ScoredShard]) -> int:
    sizes = read_sizes(trial.graphs).select("id", "split", "configs")
    in_file = {(name, split): configs for name, split, configs in sizes.iter_rows()}
    total = 0
    for shard in shards:
        for graph in shard.graphs:
            configs = in_file[graph.file.id, graph.file.split]
            if graph.half:
                configs //= 2
            total += min(configs, graph.sample or configs)
    return total


def _table_bytes_per_config(config: RunConfig) -> int:
    if not (config.submit.scores and config.reaches("evaluate")):
        return 0
    return _SCORE_TABLE + _MODEL * len(config.ensemble)


def _require_room(config: RunConfig, needs: DiskNeeds) -> None:
    """The folders may be on one disk or on several."""
    by_folder = Counter({config.cache: sum(needs.cache.values())})
    if needs.score_table:
        by_folder[config.out] += needs.score_table
        by_folder[Path(tempfile.gettempdir())] += needs.score_table  # its parts wait there
    by_disk = Counter[int]()
    for folder, size in by_folder.items():
        by_disk[folder.stat().st_dev] += size
    for folder in by_folder:
        needed = by_disk[folder.stat().st_dev]
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise InputError(
                f"this run needs about {format_size(needed)} more on the disk of {folder}, which "
                f"has {format_size(free)} free. Make room (`tpurank cache` shows what the cache "
                "holds), move cache=, out= or TMPDIR to another disk, leave scores.parquet out "
                "with submit.scores=false, or choose fewer collections."
            )
