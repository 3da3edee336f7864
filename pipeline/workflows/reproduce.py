"""`evaluate.reproduce`: trials beside a run's own, to compare its recipe with published scores."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

from pipeline.data.dataset import Dataset
from pipeline.data.prepared import PreparedGraph, find_twins
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import BLEND, FIRST_MODEL
from pipeline.ensemble.trial import Trial
from pipeline.formats.job import REPRODUCTION
from pipeline.graph.collections import COLLECTIONS, collection_in
from pipeline.graph.graph import Kind
from pipeline.models.rules import UNTRAINED
from pipeline.report.intervals import select_collection
from pipeline.report.protocols import Indices, fitting_indices, measure_by_protocol
from pipeline.report.quoted import Quoted, figures_for
from pipeline.report.reproduction import Scored, make_verdicts, show_prospects
from pipeline.support.files import read_json, sha256_of
from pipeline.support.progress import format_duration
from pipeline.support.settings import packaged_conf
from pipeline.training.member import Member
from pipeline.workflows.config import RunConfig
from pipeline.workflows.forecast import Forecaster
from pipeline.workflows.plan import Plan, make_plan
from pipeline.workflows.warm_start import find_seen_by_init

_EXPERIMENTS = {"tgraph": "winner", "gst": "paper_gst", "baseline": "paper_baseline"}


def make_verdict_trials(config: RunConfig, trials: Sequence[Trial]) -> list[Trial]:
    """Return further trials, which train on the train split and rank the valid one, for each seed.

    The run's own trials serve as the first seed, unless they train on the valid split.
    """
    first_seed = config.seed if config.train.include_valid else config.seed + 1
    verdict_trials = []
    for seed in range(first_seed, config.seed + config.evaluate.reproduce):
        for trial in trials:
            training = _in_split(trial.training, "train")
            valid = _in_split(trial.targets, "valid")
            if not (training and valid):
                continue
            verdict_trial = replace(
                trial,
                training=training,
                targets=valid,
                validation=valid if config.chooses_on_validation else [],
                seed=seed,
                name_suffix=" (for the verdict)",
            )
            verdict_trials.append(verdict_trial)
    return verdict_trials


@dataclass(frozen=True)
class Reproduction:
    asked: Plan  # before any time limit
    dataset: Dataset
    indices: Indices

    @property
    def quoted(self) -> Quoted:
        return figures_for(self.asked.config.model["name"])[0]

    def announce(self, plan: Plan, forecaster: Forecaster, place: str) -> None:
        """Say which rows can get a verdict, and what the full schedule would take."""
        shares = {name: self._share_of_schedule(name, plan.trials, {}) for name in self._obstacles}
        seconds = forecaster.forecast(self._full_plan).seconds
        show_prospects(self.quoted, self._obstacles, shares)
        print(f"The full schedule would take about {format_duration(seconds)} {place}.", flush=True)

    def compare(self, results: Sequence[Result], submission: Path) -> dict[str, Any]:
        """Return what `reproduction.json` holds. It keeps the recipe's other collections."""
        config = self.asked.config
        earlier = self._read_earlier_table()
        new_rows = self._score_collections([r for r in results if _gives_verdict(r.trial)])
        rows = earlier["rows"] | new_rows
        digest = sha256_of(submission) if submission.is_file() else None
        is_same_submission = earlier.get("submission") == digest
        graphs = [graph for result in results for graph in result.trial.graphs]
        return {
            "recipe": self._hash_recipe(),
            "data": earlier["data"] | {name: self._hash_data(name) for name in new_rows},
            "seeds": sorted({seed for row in rows.values() for seed, *_ in row["scores"]}),
            "chosen_on_valid": config.chooses_on_validation,
            "rows": make_verdicts(rows, self.quoted),
            "also_quoted": [quoted._asdict() for quoted in figures_for(config.model["name"])[1:]],
            "submitted_without": _find_missing_splits(graphs),
            "submission": digest,
            "leaderboard": earlier.get("leaderboard") if is_same_submission else None,
        }

    def _score_collections(self, results: Sequence[Result]) -> dict[str, Scored]:
        blend = self._score_by_seed_and_graph(results, BLEND)
        untrained = self._score_by_seed_and_graph(results, UNTRAINED)
        stopped_after = {}  # a network that its patience stopped counts as whole
        for result in results:
            for member, network in result.networks.items():
                if network.ran_out_of_time:
                    stopped_after[member] = len(network.read_curve())
        trials = [result.trial for result in results]
        twins: dict[str, list[str]] = {}
        for trial in trials:
            twins |= find_twins(trial.training, _in_split(trial.targets, "valid"))
        return {
            name: Scored(
                scores=[
                    (seed, graph, score)
                    for (seed, graph), score in select_collection(blend, name).items()
                ],
                untrained=fmean(select_collection(untrained, name).values()),
                schedule=self._share_of_schedule(name, trials, stopped_after),
                reasons=obstacles,
                twins={graph: ids for graph, ids in twins.items() if collection_in(graph) == name},
            )
            for name, obstacles in self._obstacles.items()
        }

    def _score_by_seed_and_graph(
        self, results: Sequence[Result], scorer: str
    ) -> dict[tuple[int, str], float]:
        protocol = self.quoted.protocol or "all configs"
        scores = {}
        for result in results:
            for name, measures in measure_by_protocol(
                protocol, result, scorer, self.indices
            ).items():
                scores[result.trial.seed, name] = measures["score"]
        return scores

    @cached_property
    def _obstacles(self) -> dict[str, list[str]]:
        """For each collection that is scored, the reasons why it can get no verdict."""
        quoted = self.quoted
        trials = [trial for trial in self.asked.trials if _gives_verdict(trial)]
        seen_by_init = find_seen_by_init(trials, self.asked.init)
        obstacles: dict[str, list[str]] = {}
        for trial in trials:
            valid = _in_split(trial.targets, "valid")
            listed = fitting_indices(self.indices, trial)
            for name in sorted({graph.file.collection for graph in valid}):
                reasons = obstacles[name] = []
                if self.dataset.simulated:
                    reasons.append("the data is simulated")
                elif name not in self.dataset.complete:
                    reasons.append("the data is not the full published collection")
                if seen_by_init:
                    reasons.append("init had trained on valid graphs")
                if name not in quoted.scores:
                    reasons.append("no figure is quoted")
                if quoted.protocol is None:
                    reasons.append(quoted.why_not)
                all_listed = all(g.file.id in listed for g in valid if g.file.collection == name)
                if quoted.protocol == "paper" and trial.kind == "layout" and not all_listed:
                    reasons.append(
                        "the figure is over the configs that evaluate.eval_indices=DIR must list"
                    )
        return obstacles

    def _share_of_schedule(
        self, collection: str, trials: Sequence[Trial], stopped_after: Mapping[Member, int]
    ) -> float:
        """Return the training of that collection's networks, as a share of the full recipe's."""
        visits = _count_visits(collection, trials, stopped_after)
        return min(visits / _count_visits(collection, self._full_plan.trials, {}), 1)

    @cached_property
    def _full_plan(self) -> Plan:
        """The plan with nothing cut, and at least the epochs and seeds of the model's authors."""
        config = self.asked.config
        for name in config.models:
            config = config.with_model_settings(name, {"train.steps": None, "train.length": 1})
        published = _read_published_schedule(config.model["name"])
        least = {"train.seeds": max(config.train.seeds, published.get("seeds", 1))}
        for kind in get_args(Kind):
            epochs = published.get(kind, {}).get("epochs", 1)
            least[f"train.{kind}.epochs"] = max(config.train.recipe(kind).epochs, epochs)
        config = config.with_model_settings(FIRST_MODEL, least)
        return make_plan(config, self.asked.trials, self.asked.init)

    def _hash_data(self, collection: str) -> str:
        files = self.dataset.select([collection], ["train", "valid"])
        return _hash([(file.id, file.path.stat().st_size) for file in files])

    def _hash_recipe(self) -> str:
        """The hash leaves out the length, since each collection may have had another time."""
        config = self._full_plan.config
        return _hash([config.models, config.rerank, config.init, self.dataset.simulated])

    def _read_earlier_table(self) -> dict[str, Any]:
        """Return the folder's last table, without the rows of another recipe or of changed data."""
        present = {file.collection for file in self.dataset.files}
        with suppress(OSError, ValueError, LookupError, TypeError):
            earlier = read_json(self.asked.config.out / REPRODUCTION)
            rows = {}
            data = {}
            for name, data_hash in earlier["data"].items():
                is_same_data = name not in present or data_hash == self._hash_data(name)
                if is_same_data and earlier["recipe"] == self._hash_recipe():
                    rows[name] = earlier["rows"][name]
                    data[name] = data_hash
            return dict(earlier, rows=rows, data=data)
        return {"rows": {}, "data": {}}


def _read_published_schedule(model: str) -> Any:
    """Return the `train` section of the model's own recipe, which a plug-in does not have."""
    if model in _EXPERIMENTS:
        return packaged_conf(f"experiment/{_EXPERIMENTS[model]}")["train"]
    return packaged_conf("train/default") if model == "shared" else {}


def _count_visits(
    collection: str, trials: Sequence[Trial], stopped_after: Mapping[Member, int]
) -> int:
    """Count the visits to graphs in the training of the networks that score the collection."""
    members = set()
    for trial in trials:
        if _gives_verdict(trial) and trial.kind == COLLECTIONS[collection].kind:
            for model in trial.models:
                members.update(trial.members_scoring(model, collection))
    members |= {member.base for member in members if member.base}
    visits = 0
    for member in members:
        per_step = member.settings.graphs_per_step(member.kind, len(member.graphs))
        visits += stopped_after.get(member, member.steps) * per_step
    return visits


def _find_missing_splits(graphs: Sequence[PreparedGraph]) -> dict[str, list[str]]:
    """Return, for each collection that is submitted, whether it lacks training or validation."""
    present = {(graph.file.collection, graph.file.split) for graph in graphs}
    missing: dict[str, list[str]] = {}
    for name in COLLECTIONS:
        for split, word in [("train", "training"), ("valid", "validation")]:
            if (name, "test") in present and (name, split) not in present:
                missing.setdefault(name, []).append(word)
    return missing


def _gives_verdict(trial: Trial) -> bool:
    return not _in_split(trial.training, "valid")


def _in_split(graphs: Sequence[PreparedGraph], split: str) -> list[PreparedGraph]:
    return [graph for graph in graphs if graph.file.split == split]


def _hash(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
