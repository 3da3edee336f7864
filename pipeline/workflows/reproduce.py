"""`evaluate.reproduce`: trials beside a run's own, to compare its recipe with published scores."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

from pipeline.data.dataset import Dataset
from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.ensemble.plan import Split, Trial
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import BLEND, FIRST
from pipeline.formats.job import REPRODUCTION
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.graph import Kind
from pipeline.models.rules import UNTRAINED
from pipeline.report.intervals import within
from pipeline.report.protocols import scores_by
from pipeline.report.quoted import Quoted, figures_for
from pipeline.report.reproduction import Scored, show_prospects, verdicts
from pipeline.stages.evaluate import Indices
from pipeline.support.files import read_json, sha256_of
from pipeline.support.progress import duration
from pipeline.support.settings import packaged_conf
from pipeline.training.member import Member
from pipeline.workflows.config import RunConfig
from pipeline.workflows.forecast import Forecaster
from pipeline.workflows.plan import Plan
from pipeline.workflows.warm_start import seen_by_init

_EXPERIMENTS = {"tgraph": "winner", "gst": "paper_gst", "baseline": "paper_baseline"}


def more_splits(config: RunConfig, own: Sequence[Split]) -> Iterator[Split]:
    """Per seed and kind, from train to valid. The run's own count, unless they train on valid."""
    seeds = range(config.seed, config.seed + config.evaluate.reproduce)
    for seed in seeds[not config.train.include_valid :]:
        for split in own:
            training, valid = _of(split.training, "train"), _of(split.targets, "valid")
            if training and valid:
                watched = valid if config.chooses_on_validation else []
                yield Split(training, valid, watched, seed, note=" (for the verdict)")


@dataclass(frozen=True)
class Reproduction:
    asked: Plan  # before any time limit
    dataset: Dataset
    indices: Indices

    @property
    def quoted(self) -> Quoted:
        return figures_for(self.asked.config.model["name"])[0]

    def announce(self, plan: Plan, forecaster: Forecaster, place: str) -> None:
        """Which rows can get a verdict, and what the full schedule would take."""
        reasons = self._reasons()
        shares = {n: self._share(n, plan.trials, lambda member: member.steps) for n in reasons}
        seconds = forecaster.of(self._in_full).seconds
        show_prospects(self.quoted, reasons, shares)
        print(f"The full schedule would take about {duration(seconds)} {place}.", flush=True)

    def compared(self, results: Sequence[Result], submission: Path) -> dict[str, Any]:
        """What `reproduction.json` holds. It keeps the other collections of the same recipe."""
        config, earlier = self.asked.config, self._earlier()
        fresh = self._scored([each for each in results if _is_judged(each.trial)])
        scored = earlier["rows"] | fresh
        digest = sha256_of(submission) if submission.is_file() else None
        graphs = [g for r in results for g in (*r.trial.split.training, *r.trial.split.targets)]
        return {
            "recipe": self._recipe,
            "data": earlier["data"] | {name: self._data(name) for name in fresh},
            "seeds": sorted({seed for each in scored.values() for seed, *_ in each["scores"]}),
            "chosen_on_valid": config.chooses_on_validation,
            "rows": verdicts(scored, self.quoted),
            "also_quoted": [each._asdict() for each in figures_for(config.model["name"])[1:]],
            "submitted_without": _submitted_without(graphs),
            "submission": digest,
            "leaderboard": earlier.get("leaderboard")
            if earlier.get("submission") == digest
            else None,
        }

    def _scored(self, results: Sequence[Result]) -> dict[str, Scored]:
        protocol = self.quoted.protocol or "all configs"
        networks = {member: each for r in results for member, each in r.networks.items()}
        ours, untrained = dict[tuple[int, str], float](), dict[tuple[int, str], float]()
        for result in results:
            seed, indices = result.trial.split.seed, self._fitting_indices(result.trial)
            for scores, scorer in [(ours, BLEND), (untrained, UNTRAINED)]:
                found = scores_by(protocol, result.targets, scorer, indices, seed)
                scores |= {(seed, name): score for name, score in found.items()}

        def steps(member: Member) -> int:  # a network that its patience stopped is whole
            curve = networks[member].curve()
            return len(curve) if curve["out_of_time"][0] else member.steps

        return {
            name: Scored(
                scores=[(*key, score) for key, score in within(ours, name).items()],
                untrained=fmean(within(untrained, name).values()),
                schedule=self._share(name, [result.trial for result in results], steps),
                reasons=reasons,
            )
            for name, reasons in self._reasons().items()
        }

    def _reasons(self) -> dict[str, list[str]]:
        """For each collection that is scored, why it can get no verdict."""
        trials, quoted, found = list(filter(_is_judged, self.asked.trials)), self.quoted, {}
        simulated, seen = self.dataset.simulated, seen_by_init(trials, self.asked.init)
        for trial in trials:
            valid, listed = _of(trial.split.targets, "valid"), self._fitting_indices(trial)
            for name in sorted({graph.file.collection for graph in valid}):
                is_partial = not simulated and name not in self.dataset.complete
                unlisted = [
                    g for g in valid if g.file.collection == name and g.file.id not in listed
                ]
                applies = {
                    "the data is simulated": simulated,
                    "the data is not the full published collection": is_partial,
                    "init had trained on valid graphs": seen,
                    "no figure is quoted": name not in quoted.scores,
                    quoted.why_not: quoted.protocol is None,
                    "the figure is over the configs that evaluate.eval_indices=DIR must list": (
                        quoted.protocol == "paper" and trial.kind == "layout" and unlisted
                    ),
                }
                found[name] = [reason for reason, does in applies.items() if does]
        return found

    def _fitting_indices(self, trial: Trial) -> Indices:
        sizes = dict(sizes_of(trial.split.targets).select("id", "configs").iter_rows())
        return {
            name: rows for name, rows in self.indices.items() if rows.max() < sizes.get(name, 0)
        }

    def _share(self, name: str, trials: Sequence[Trial], steps: Callable[[Member], int]) -> float:
        """Of the visits to graphs that the full recipe makes, for that collection's networks."""

        def visits(trials: Sequence[Trial], steps: Callable[[Member], int]) -> int:
            members = {
                each
                for trial in trials
                if _is_judged(trial) and trial.kind == COLLECTIONS[name].kind
                for model in trial.models.values()
                for member in model.serving(name)
                for each in filter(None, [member, member.base])
            }
            return sum(steps(m) * m.options.graphs_per_step(m.kind, len(m.graphs)) for m in members)

        full = visits(self._in_full.trials, lambda member: member.steps)
        return min(visits(trials, steps) / full, 1)

    @cached_property
    def _in_full(self) -> Plan:
        """With nothing cut, and at least the epochs and seeds of the first model's authors."""
        config = self.asked.config
        for name in config.models:
            config = config.changed(name, {"train.steps": None, "train.length": 1})
        theirs = packaged_conf("train/default") if config.model["name"] == "shared" else {}
        if experiment := _EXPERIMENTS.get(config.model["name"]):
            theirs = packaged_conf(f"experiment/{experiment}")["train"]
        least = {"train.seeds": max(config.train.seeds, theirs.get("seeds", 1))}
        for kind in get_args(Kind):
            epochs = theirs.get(kind, {}).get("epochs", 1)
            least[f"train.{kind}.epochs"] = max(config.train.recipe(kind).epochs, epochs)
        return self.asked.under(config.changed(FIRST, least))

    def _data(self, collection: str) -> str:
        files = self.dataset.select([collection], ["train", "valid"])
        return _digest([(file.id, file.path.stat().st_size) for file in files])

    @property
    def _recipe(self) -> str:
        """Without its length, since each collection may have been given another time."""
        config = self._in_full.config
        return _digest([config.models, config.rerank, config.init, self.dataset.simulated])

    def _earlier(self) -> dict[str, Any]:
        """The folder's last table, without the rows of another recipe or of changed data."""
        present = {file.collection for file in self.dataset.files}
        with suppress(OSError, ValueError, LookupError, TypeError):
            earlier = read_json(self.asked.config.out / REPRODUCTION)
            rows = {
                name: earlier["rows"][name]
                for name, data in earlier["data"].items()
                if earlier["recipe"] == self._recipe
                and (name not in present or data == self._data(name))
            }
            return dict(earlier, rows=rows, data={name: earlier["data"][name] for name in rows})
        return {"rows": {}, "data": {}}


def _digest(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _is_judged(trial: Trial) -> bool:
    return not _of(trial.split.training, "valid")


def _submitted_without(graphs: Sequence[PreparedGraph]) -> Mapping[str, list[str]]:
    have = {(graph.file.collection, graph.file.split) for graph in graphs}
    splits = {"train": "training", "valid": "validation"}
    lacking = {
        name: [word for split, word in splits.items() if (name, split) not in have]
        for name in COLLECTIONS
        if (name, "test") in have
    }
    return {name: words for name, words in lacking.items() if words}


def _of(graphs: Sequence[PreparedGraph], split: str) -> list[PreparedGraph]:
    return [graph for graph in graphs if graph.file.split == split]
