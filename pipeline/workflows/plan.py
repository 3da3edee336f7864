"""The plan of a run: its trials and all their networks, fixed before any of them is trained.

A warm start and a time limit change the plan, and a dry run prices it. The stages only follow it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from pipeline.bundle.contents import StoredBundle
from pipeline.ensemble.plan import Prepared, Split, Trial, plan_trial
from pipeline.ensemble.score_table import RULES
from pipeline.training.member import Member
from pipeline.workflows.config import RunConfig
from pipeline.workflows.warm_start import warm_started


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    trials: Sequence[Trial]
    init: StoredBundle | None
    overrides: Sequence[str] = ()  # those that a time limit has added
    shortened: bool = False  # by those

    @classmethod
    def of(
        cls,
        config: RunConfig,
        splits: Sequence[Split],
        prepared: Mapping[str, Prepared],
        init: StoredBundle | None,
    ) -> Self:
        def trial(split: Split) -> Trial:
            asked, kind = config.train.out_of_fold, split.training[0].file.kind
            with_folds = config.needs_folds(kind) if asked == "auto" else asked
            return plan_trial(split, config.models, prepared, with_folds=with_folds)

        return cls(config, [warm_started(trial(split), init) for split in splits], init)

    @property
    def members(self) -> list[Member]:
        return [member for trial in self.trials for member in trial.members]

    def under(self, config: RunConfig) -> Self:
        """The same graphs, planned anew for a config that trains more or less."""
        prepared = {name: each.prepared for t in self.trials for name, each in t.models.items()}
        prepared[RULES] = self.trials[0].rules.prepared
        return self.of(config, [trial.split for trial in self.trials], prepared, self.init)

    def with_members(self, change: Callable[[Member], Member]) -> Self:
        trials = [
            replace(trial, models={k: v.with_members(change) for k, v in trial.models.items()})
            for trial in self.trials
        ]
        return replace(self, trials=trials)
