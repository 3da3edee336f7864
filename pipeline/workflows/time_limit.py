"""`time_limit`: fitting the ensemble and the schedule to the time that is left.

The ensemble shrinks first, until at least half of the steps fit; then the steps are cut. The
forecast may be wrong, so each network also gets a share of the time, at whose end it stops.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from pipeline.data.tree import GraphFile
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.stages import featurize, ingest, prune, train
from pipeline.support.errors import InputError
from pipeline.support.files import read_json, write_json
from pipeline.support.progress import duration, log
from pipeline.training.member import Member, Trial
from pipeline.workflows.config import RunConfig
from pipeline.workflows.forecast import FINISHING, STARTING, Forecast, Forecaster

_PLANNED = 0.8  # of the time that is left; the rest is for the forecast's error
_LEAST_LENGTH = 0.5  # of the steps, while the ensemble can still shrink
_LENGTHS = [float(f"{0.9**i:.2g}") for i in range(100)]
_SHARDS_TIMED = {"layout": 8, "tile": 1}
_RECORD = "schedule.json"

Overrides = dict[str, Any]  # by dotted key
Planner = Callable[[RunConfig], list[Trial]]


@dataclass(frozen=True)
class Cuts:
    overrides: Overrides
    seconds: list[float | None]  # per member: when it must stop

    @property
    def spelt(self) -> list[str]:
        """As a command line takes them."""
        return [f"{key}={str(value).lower()}" for key, value in self.overrides.items()]

    def applied_to(self, config: RunConfig, plan: Planner) -> tuple[RunConfig, list[Trial]]:
        config = _overridden(config, self.overrides)
        trials = plan(config)
        members = (member for trial in trials for member in trial.members)
        seconds = dict(zip(members, self.seconds, strict=True))

        def limited(member: Member) -> Member:
            return replace(member, seconds=seconds[member])

        return config, [trial.with_members(limited) for trial in trials]


def require_time_to_read(runner: Runner, config: RunConfig, files: Sequence[GraphFile]) -> None:
    """It reads a few of the files that are not cached, and scales their time by their bytes."""
    shards = zip(ingest.batches(files), ingest.tasks(files), strict=True)
    unread, cpu_seconds = [batch for batch, task in shards if not runner.has(task)], 0.0
    for kind in sorted({batch[0].kind for batch in unread}):
        alike = [batch for batch in unread if batch[0].kind == kind]
        timed, before = alike[:: -(-len(alike) // _SHARDS_TIMED[kind])], runner.cpu_seconds
        read = runner.run(task for batch in timed for task in ingest.tasks(batch))
        pruned = runner.run(prune.tasks([shard for shard in read if shard.files], config.prune))
        runner.run(featurize.tasks(pruned, config.featurize))
        cpu_seconds += (runner.cpu_seconds - before) * (_bytes(alike) / max(_bytes(timed), 1) - 1)
    least = STARTING + runner.elapsed + cpu_seconds / runner.side_by_side() + FINISHING
    if config.time_limit and config.time_limit < least:
        raise InputError(
            f"time_limit is {duration(config.time_limit)}, but reading the data and writing the "
            f"results take about {duration(least)}. Raise it, or first fill the cache with "
            "until=featurize."
        )


def recorded_cuts(runner: Runner, config: RunConfig, plan: Planner) -> Cuts:
    """The cache keeps them, so that the same command resumes, or repeats, the same schedule."""
    trials = plan(config)
    members = [member for trial in trials for member in trial.members]
    uncut = [task.inputs for task in train.tasks(members, config.train, config.resources)]
    targets = [graph.key for trial in trials for graph in trial.targets]

    def record(cuts: Cuts) -> Task[Cuts]:
        return Task(
            "train (schedule)",
            [uncut, targets, config.time_limit, runner.side_by_side()],
            partial(_write, cuts),
            lambda entry: Cuts(**read_json(entry / _RECORD)),
        )

    task = record(Cuts({}, []))  # its key does not depend on the cuts
    if not runner.has(task):
        task = record(choose_cuts(runner, config, plan, Forecaster(runner, config, trials)))
    return runner.run([task])[0]


def choose_cuts(runner: Runner, config: RunConfig, plan: Planner, forecaster: Forecaster) -> Cuts:
    assert config.time_limit

    def forecast(overrides: Overrides) -> Forecast:
        cut = _overridden(config, overrides)
        return forecaster.of(plan(cut), cut)

    def left() -> float:
        return (config.time_limit or 0) - STARTING - runner.elapsed

    for overrides in _ever_smaller(config):
        whole = forecast(overrides)
        if _PLANNED * left() >= whole.seconds - (1 - _LEAST_LENGTH) * whole.train:
            break
    if not overrides and 2 * whole.seconds < left():  # so it shares its networks with other runs
        return Cuts({}, [None] * len(whole.members))
    if (spare := _PLANNED * left() - whole.predict - whole.finish) < whole.train:
        length = next((each for each in _LENGTHS if each * whole.train <= spare), _LENGTHS[-1])
        overrides |= {"train.length": float(f"{length * config.train.length:.2g}")}
    chosen = forecast(overrides)
    if chosen.seconds > left():
        log.warning("time_limit: even the least schedule will take %s", duration(chosen.seconds))
    stretch = (left() - (chosen.predict + chosen.finish) / _PLANNED) / (chosen.train or 1)
    return Cuts(overrides, [max(stretch, 0) * s if s else None for s in chosen.members.values()])


def _ever_smaller(config: RunConfig) -> Iterator[Overrides]:
    """What costs the least accuracy goes first. Each includes those before it."""
    options, overrides = config.train, Overrides()
    yield overrides
    times = min(options.validation.times, 4 * options.validation.chooses)
    joint = {"finetune": "joint"}.get(options.per_collection, options.per_collection)
    cuts: list[Overrides] = [
        {"train.validation.times": times},
        {"train.seeds": 1, "train.fold_seeds": 1},
        {"train.per_collection": joint},
        {"rerank.enabled": False},
        {"model.shuffles": 1} if "shuffles" in config.model else {},
    ]
    for cut in cuts:
        if changed := {key: value for key, value in cut.items() if _value(config, key) != value}:
            overrides = overrides | changed
            yield overrides


def _value(config: RunConfig, key: str) -> Any:
    return reduce(_child, key.split("."), config)


def _child(section: Any, name: str) -> Any:
    return section[name] if isinstance(section, dict) else getattr(section, name)


def _overridden(section: Any, overrides: Mapping[str, Any]) -> Any:
    for key, value in overrides.items():
        name, _, rest = key.partition(".")
        new = {name: _overridden(_child(section, name), {rest: value}) if rest else value}
        section = section | new if isinstance(section, dict) else replace(section, **new)
    return section


def _write(cuts: Cuts, folder: Path) -> None:
    write_json(folder / _RECORD, asdict(cuts))


def _bytes(batches: Sequence[Sequence[GraphFile]]) -> int:
    return sum(file.path.stat().st_size for b in batches for file in b if file.path.exists())
