"""What a reader of a run's scores must know about how they came about."""

import hashlib
from collections.abc import Sequence
from typing import Any

from pipeline.ensemble.result import Result
from pipeline.report.convergence import find_still_improving
from pipeline.workflows.plan import Plan
from pipeline.workflows.time_limit import describe_time_limit
from pipeline.workflows.warm_start import find_seen_by_init


def list_caveats(plan: Plan, results: Sequence[Result], *, simulated: bool) -> dict[str, Any]:
    """Return the keys that `metrics.json` and `cv.json` have about the data and the training."""
    return {
        "simulated": simulated,
        "data": _hash_data(plan),
        "paired": _list_paired_files(plan),
        "seen_by_init": find_seen_by_init(plan.trials, plan.init),
        "never_held_out": sorted({graph.file.id for graph in plan.never_held_out}),
        "still_improving": sorted({kind for _, kind in find_still_improving(results)}),
        "time_limit": describe_time_limit(plan, results),
    }


def _hash_data(plan: Plan) -> str:
    graphs = [graph for trial in plan.trials for graph in trial.graphs]
    contents = sorted({(g.file.collection, g.file.split, g.content) for g in graphs})
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:12]


def _list_paired_files(plan: Plan) -> dict[str, str | None]:
    """Return for each random file the default file whose frequencies a model read, if any."""
    paired = {}
    for trial in plan.trials:
        if any(model.featurize.pairs_files for model in trial.models.values()):
            for graph in trial.graphs:
                if graph.file.search == "random":
                    paired[graph.file.id] = graph.searched.file.id if graph.searched else None
    return dict(sorted(paired.items()))
