"""Every model and rule scores the targets, and the training graphs out of fold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pipeline.data.prepared import PreparedGraph, group_by_shard
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.ensemble.score_table import FIRST_MODEL, RULES_ENTRY
from pipeline.ensemble.scored_shard import ScoredShard
from pipeline.ensemble.scorers import score_with_model, score_with_rules
from pipeline.ensemble.stored_tables import StoredTables, TableRows, store_rows, store_scores
from pipeline.ensemble.trial import Trial
from pipeline.models.device import Resources
from pipeline.models.gnn.settings import Prior
from pipeline.support.entry import Entry
from pipeline.support.settings import settings
from pipeline.training.member import Member, TrainedNetwork


@settings
class PredictSettings:
    held_out_configs: Annotated[int, Field(ge=2)]
    calibrate: bool


def score_graphs(
    runner: Runner,
    trials: Sequence[Trial],
    networks: Mapping[Member, TrainedNetwork],
    prior: Prior,
    settings: PredictSettings,
    resources: Resources,
) -> dict[Trial, list[ScoredShard]]:
    """Return each trial's held-out graphs and targets, with an entry per model and one of rules."""
    shards = {trial: list_shards(trial, settings) for trial in trials}
    tasks = {}
    row_tasks = {}
    for trial in trials:
        for shard in shards[trial]:
            for model in trial.models:
                tasks[shard, model] = _model_task(trial, model, shard, networks, resources)
                row_tasks[shard, model] = _rows_task(_as_read_by(trial, model, shard))
            tasks[shard, RULES_ENTRY] = rules_task(trial, shard, prior)
            row_tasks[shard, RULES_ENTRY] = _rows_task(_as_read_by(trial, RULES_ENTRY, shard))
    scores = runner.run_by_key(tasks)
    rows = runner.run_by_key(row_tasks)

    def add_entries(trial: Trial, shard: ScoredShard) -> ScoredShard:
        entries = {}
        for scorer in [*trial.models, RULES_ENTRY]:
            entries[scorer] = StoredTables(rows[shard, scorer], scores[shard, scorer])
        return replace(shard, entries=entries)

    return {trial: [add_entries(trial, shard) for shard in shards[trial]] for trial in trials}


def list_shards(trial: Trial, settings: PredictSettings) -> list[ScoredShard]:
    """Return all that the trial scores, as yet without entries."""
    shards = []
    for fold, graphs in enumerate(trial.folds):
        if trial.kind == "layout":  # a sample of the configs, as a test file has
            graphs = [replace(graph, sample=settings.held_out_configs) for graph in graphs]
        shards += [ScoredShard(group, fold) for group in group_by_shard(graphs)]
    return shards + [ScoredShard(group) for group in group_by_shard(trial.targets)]


def _as_read_by(trial: Trial, scorer: str, shard: ScoredShard) -> list[PreparedGraph]:
    """The rules read what the first model does, unless graphs were prepared for them."""
    reader = scorer if scorer in trial.prepared else FIRST_MODEL
    return [trial.as_read_by(reader, graph) for graph in shard.graphs]


def _rows_task(graphs: Sequence[PreparedGraph]) -> Task[Entry]:
    return Task(
        "predict (rows)",
        inputs=[graph.key for graph in graphs],
        build=partial(_write_rows, graphs),
    )


def _write_rows(graphs: Sequence[PreparedGraph], folder: Path) -> None:
    loaded = (graph.load() for graph in graphs)
    store_rows(folder, (TableRows(graph.number, graph.runtime, graph.rows) for graph in loaded))


def _model_task(
    trial: Trial,
    model: str,
    shard: ScoredShard,
    networks: Mapping[Member, TrainedNetwork],
    resources: Resources,
) -> Task[Entry]:
    graphs = _as_read_by(trial, model, shard)
    members = trial.members_scoring(model, graphs[0].file.collection, shard.fold)
    scoring = [networks[member] for member in members]
    resources = members[0].adapt_resources(resources)
    return Task(
        "predict",
        inputs=[model, [graph.key for graph in graphs], scoring],
        build=partial(_write_model_scores, model, graphs, scoring, resources),
        modules=scoring[0].modules,
        demand=resources.demand,
    )


def _write_model_scores(
    model: str,
    graphs: Sequence[PreparedGraph],
    networks: Sequence[TrainedNetwork],
    resources: Resources,
    folder: Path,
) -> None:
    device = resources.claim()
    loaded_networks = [network.load(device) for network in networks]
    loaded_graphs = [graph.load() for graph in graphs]
    store_scores(folder, score_with_model(model, loaded_networks, loaded_graphs, resources.memory))


def rules_task(trial: Trial, shard: ScoredShard, prior: Prior) -> Task[Entry]:
    graphs = _as_read_by(trial, RULES_ENTRY, shard)
    return Task(
        "predict (rules)",
        inputs=[[graph.key for graph in graphs], prior],
        build=partial(_write_rule_scores, graphs, prior),
    )


def _write_rule_scores(graphs: Sequence[PreparedGraph], prior: Prior, folder: Path) -> None:
    store_scores(folder, (score_with_rules(graph.load(), prior) for graph in graphs))
