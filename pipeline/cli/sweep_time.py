"""The time of a whole sweep: adding up its jobs' forecasts, and fitting them to `--total-time`.

All jobs get the same factor for their steps, or the slower settings would be trained less.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

from pipeline.support.errors import InputError
from pipeline.support.files import read_json, write_json
from pipeline.support.outputs import protect_user_files
from pipeline.support.progress import format_duration, log

_SCHEDULE = "schedule.json"
_LEAST_FACTOR = 0.001


@dataclass
class SweepPass:
    """One pass over a sweep's jobs. It changes their values, and collects their forecasts."""

    dry_run: bool = False
    factor: float = 1  # for the steps of every network
    plans: list[Mapping[str, Any]] = field(default_factory=list)
    folder: Path | None = None  # the sweep's, once a job has a forecast

    def adjust(self, values: dict[str, Any]) -> None:
        if self.dry_run:
            values["dry_run"] = True
        if self.factor != 1:
            for model in [values, *values["ensemble"].values()]:
                model["train"]["length"] *= self.factor

    @property
    def seconds(self) -> float:
        return sum(plan["seconds"] for plan in self.plans)

    @property
    def training_seconds(self) -> float:
        return sum(plan["stages"]["train"]["seconds"] for plan in self.plans)


def take_total_time(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    """Return the value of `--total-time`, and the other arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--total-time")
    args, remaining = parser.parse_known_args(arguments)
    return args.total_time, remaining


def run_within(total_time: str, command: Sequence[str], run: Callable[[SweepPass], None]) -> None:
    """Forecast the sweep of that command line, and then run it with as many steps as fit."""
    from pipeline.workflows.config import parse_duration

    try:
        limit = parse_duration(total_time)
    except ValueError as error:
        raise InputError(f"--total-time {total_time}: {error}") from None
    began = monotonic()
    forecast = SweepPass(dry_run=True)
    run(forecast)
    if not forecast.folder:
        raise InputError(
            "--total-time needs jobs that train one after another; drop the launcher and `until`, "
            "or give each job a time_limit"
        )
    path = forecast.folder / _SCHEDULE
    words = [word for word in command if not word.startswith("dry_run=")]
    schedule = {"command": words, "seconds": limit}
    factor = _recall_factor(path, schedule) or _choose_factor(forecast, limit, monotonic() - began)
    with protect_user_files("sweep", path):
        write_json(path, schedule | {"factor": factor})
    log.info("total time: every job trains for %g times its steps", factor)
    run(SweepPass(factor=factor))


def _recall_factor(path: Path, schedule: Mapping[str, Any]) -> float | None:
    """The same command gets the same factor again, so that it resumes the same networks."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = read_json(path)
        if all(stored[key] == value for key, value in schedule.items()):
            return float(stored["factor"])
    return None


def _choose_factor(forecast: SweepPass, limit: float, elapsed: float) -> float:
    from pipeline.workflows.time_limit import PLANNED_SHARE

    other_seconds = forecast.seconds - forecast.training_seconds
    room = PLANNED_SHARE * (limit - elapsed) - other_seconds
    if room >= forecast.training_seconds:
        return 1
    if room <= _LEAST_FACTOR * forecast.training_seconds:
        least = elapsed + other_seconds / PLANNED_SHARE
        raise InputError(
            f"the sweep has {format_duration(limit)}, but with hardly any training it would still "
            f"need about {format_duration(least)}; give it more time, or fewer jobs"
        )
    return float(f"{room / forecast.training_seconds:.2g}")


def print_total(sweep: SweepPass) -> None:
    """Jobs that will share a network each count it, so the total errs on the long side."""
    from pipeline.workflows.forecast import print_disk

    peak_gb = max(plan["peak_gb"] for plan in sweep.plans)
    total = format_duration(sweep.seconds)
    print(f"Expect about {total} and {peak_gb:.1f} GB for all {len(sweep.plans)} jobs.")
    print_disk(sweep.plans)
