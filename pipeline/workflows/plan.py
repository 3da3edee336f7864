"""The plan of a run: its trials and all their networks, fixed before any of them is trained.

A warm start and a time limit change the plan, and a dry run prices it. The stages only follow it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.bundle.contents import StoredBundle
from pipeline.data.folds import find_architectures, split_into_folds
from pipeline.data.prepared import PreparedGraph
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.ensemble.score_table import FIRST_MODEL
from pipeline.ensemble.trial import ModelConfig, Trial
from pipeline.models.trees.lightgbm_process import require_lightgbm
from pipeline.stages import train
from pipeline.support.progress import join_first_few, log
from pipeline.training.member import Member, TrainedNetwork
from pipeline.workflows.config import RunConfig
from pipeline.workflows.members import make_uniform_draws, plan_members
from pipeline.workflows.visits import measure_likeness
from pipeline.workflows.warm_start import select_seen, warm_start


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    trials: Sequence[Trial]
    init: StoredBundle | None
    expected_seconds: Mapping[Member, float] = field(default_factory=dict)  # if there is a forecast
    # A time limit sets the rest.
    overrides: Sequence[str] = ()  # the changes that it made to the config
    shortened: bool = False  # whether those train less than was asked for
    deadlines: Mapping[Member, float] = field(default_factory=dict)  # as `time.time()` counts

    @property
    def never_held_out(self) -> list[PreparedGraph]:
        """The training graphs that `init` has trained on."""
        return select_seen([graph for trial in self.trials for graph in trial.training], self.init)

    @property
    def members(self) -> list[Member]:
        return [member for trial in self.trials for member in trial.members]


def make_plan(config: RunConfig, trials: Sequence[Trial], init: StoredBundle | None) -> Plan:
    """Give each trial its folds and its members. A trial that has some is planned anew."""
    return Plan(config, [_plan_trial(config, trial, init) for trial in trials], init)


def _plan_trial(config: RunConfig, trial: Trial, init: StoredBundle | None) -> Trial:
    """All models get the same folds, which hold out no graph that `init` has trained on."""
    families = [graph.file.family for graph in trial.training]
    architectures = dict(zip(families, find_architectures(trial.training), strict=True))
    seen = {graph.structure for graph in select_seen(trial.training, init)}
    unseen = [graph for graph in trial.training if graph.structure not in seen]
    uses_folds = config.uses_folds(trial.kind)
    folds = _make_folds(config, unseen) if uses_folds and unseen else []
    if folds:
        models = config.models
    elif uses_folds and seen:  # all of init's networks go on, each now on all the graphs
        models = {name: _trade_folds_for_seeds(model) for name, model in config.models.items()}
    else:  # there is no blend, so the first model is alone
        models = {FIRST_MODEL: config.models[FIRST_MODEL]}
    likeness = measure_likeness(trial.training, trial.targets) if trial.kind == "layout" else {}
    trial = replace(
        trial, architectures=architectures, likeness=likeness, folds=folds, models=models
    )
    members = []
    for name, model in models.items():
        members += warm_start(plan_members(trial, name), model, init)
    return replace(trial, members=members)


def _trade_folds_for_seeds(model: ModelConfig) -> ModelConfig:
    return replace(model, train=replace(model.train, seeds=model.train.seeds * model.train.folds))


def _make_folds(config: RunConfig, graphs: Sequence[PreparedGraph]) -> list[list[PreparedGraph]]:
    """A graph's uniform draws are held out with it."""
    folds = split_into_folds(graphs, config.train.folds)
    return [[*fold, *make_uniform_draws(fold, config.train.uniform_draws)] for fold in folds]


def find_untrained(runner: Runner, plan: Plan) -> dict[Member, Task[TrainedNetwork]]:
    """Return the members that the cache lacks, with the tasks that would train them."""
    tasks = train.training_tasks(plan.members, plan.config.resources, plan.config.time_limit)
    return {member: task for member, task in tasks.items() if not runner.has(task)}


def require_libraries(config: RunConfig) -> None:
    """Refuse a run that would need LightGBM where that does not load, before it does any work."""
    has_trees = any(model.model["name"] == "lightgbm" for model in config.models.values())
    reranks = config.rerank.enabled and config.reaches("rerank")
    if reranks or (has_trees and config.reaches("train")):
        require_lightgbm()


def announce_plan(plan: Plan, gpus: int) -> None:
    """Say how many networks are trained and where, and why any wanted folds are missing."""
    config = plan.config
    count = len(plan.members)
    demands = [member.adapt_resources(config.resources).demand for member in plan.members]
    if not (gpus and any(demand.gpus for demand in demands)):
        place = "the CPU"
    else:
        place = "a GPU" if gpus == 1 else f"{gpus} GPUs"
    log.info("train: %d members (member=0 to %d), on %s", count, count - 1, place)
    if config.member is not None:
        if config.member >= count:
            log.info("train: there is no member %d, so there is nothing to do", config.member)
        return
    seen = plan.never_held_out
    if any(config.uses_folds(kind) for kind in {graph.file.kind for graph in seen}):
        names = join_first_few(sorted({graph.file.id for graph in seen}))
        log.info("train: no fold holds out what init has, or may have, trained on: %s", names)
    for kind in sorted({trial.kind for trial in plan.trials if not trial.folds}):
        if not config.needs_folds(kind):
            continue
        cause = "train.out_of_fold=false"
        if config.train.out_of_fold:
            cause = f"there are fewer than three {kind} training graphs"
            if any(graph.file.kind == kind for graph in seen):
                cause += " that are new to init"
        log.warning("%s, so no blend is fitted, and the first %s model is alone", cause, kind)
