"""A sweep's jobs, grouped into *variants*: the jobs of one variant differ only in their seeds."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.formats.job import JobResult
from pipeline.report.intervals import Scores
from pipeline.support.provenance import name_code

_KEYS_OF_A_REPEAT = ("seed", "out", "cache")
_KEYS_OF_THE_MACHINE = (
    "data.root",
    "workers",
    "checkpoint_seconds",
    "executor.name",
    "executor.address",
)


@dataclass(frozen=True)
class Variant:
    label: Mapping[str, str]  # its value for each key that tells the variants apart
    jobs: Sequence[JobResult]

    @property
    def caveats(self) -> Sequence[str]:
        return self.jobs[0].caveats

    def merge_scores(self) -> Scores:
        scores: dict[tuple[int, str], float] = {}
        for job in self.jobs:
            scores.update(job.scores)
        return scores


def find_swept_keys(jobs: Sequence[JobResult]) -> list[str]:
    """Return the keys whose overrides differ between the jobs that started, and had an effect."""
    started = [job for job in jobs if job.overrides or not job.error]
    overridden: list[str] = []
    for job in started:
        overridden += job.overrides
    swept_keys = []
    for key in dict.fromkeys(overridden):
        was_typed_alike = len({job.overrides.get(key) for job in started}) == 1
        is_saved = all(key in job.settings for job in started)
        has_one_value = is_saved and not _differ_in_setting(started, key)
        if not (key in _KEYS_OF_A_REPEAT or was_typed_alike or has_one_value):
            swept_keys.append(key)
    return swept_keys


def group_into_variants(jobs: Sequence[JobResult], swept_keys: Sequence[str]) -> list[Variant]:
    """Group the jobs by their overrides, and by more keys where those do not tell them apart.

    Jobs with the same overrides may have had other config files, other data or other code.
    """
    labels = {job.folder: {key: _describe_value(job, key) for key in swept_keys} for job in jobs}
    # The same code may have several commits, and is named by the first.
    code_names: dict[str | None, str] = {}
    for job in jobs:
        code_names.setdefault(job.code.get("hash"), name_code(job.code))
    if len(code_names) > 1:
        for job in jobs:
            labels[job.folder]["code"] = code_names[job.code.get("hash")]
    variants = _group_by_label(jobs, labels)
    for key in _list_setting_keys(jobs):
        if any(_differ_in_setting(variant.jobs, key) for variant in variants):
            for job in jobs:
                labels[job.folder][key] = str(job.settings.get(key, ""))
            variants = _group_by_label(jobs, labels)
    if any(_has_conflicting_jobs(variant) for variant in variants):
        for job in jobs:
            labels[job.folder]["job"] = job.name
        variants = _group_by_label(jobs, labels)
    return variants


def _describe_value(job: JobResult, key: str) -> str:
    """Return a key's value as it was typed, or else as the job's config has it."""
    if key in job.overrides or key not in job.settings:
        return job.overrides.get(key, "")
    value = job.settings[key]
    return value if isinstance(value, str) else json.dumps(value)


def _group_by_label(
    jobs: Sequence[JobResult], labels: Mapping[Path, Mapping[str, str]]
) -> list[Variant]:
    jobs_by_label = defaultdict(list)
    for job in jobs:
        jobs_by_label[tuple(labels[job.folder].items())].append(job)
    return [Variant(dict(label), members) for label, members in jobs_by_label.items()]


def _list_setting_keys(jobs: Sequence[JobResult]) -> list[str]:
    """Return the keys of the jobs' resolved configs that can make one variant another."""
    keys: list[str] = []
    for job in jobs:
        keys += job.settings
    ignored = _KEYS_OF_A_REPEAT + _KEYS_OF_THE_MACHINE
    return [key for key in dict.fromkeys(keys) if key not in ignored]


def _differ_in_setting(jobs: Sequence[JobResult], key: str) -> bool:
    return len({str(job.settings.get(key)) for job in jobs}) > 1


def _has_conflicting_jobs(variant: Variant) -> bool:
    """Return whether two jobs differ in their caveats, or in the score of one seed and graph."""
    merged = variant.merge_scores()
    for job in variant.jobs:
        if job.caveats != variant.caveats:
            return True
        if any(merged[key] != score for key, score in job.scores.items()):
            return True
    return False
