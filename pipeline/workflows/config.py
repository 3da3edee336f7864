"""The whole configuration, typed and range-checked. The files in `conf/` explain each key."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from pipeline.compress.settings import CompressSettings
from pipeline.features.settings import FeatureSettings
from pipeline.graph.collections import CollectionName
from pipeline.graph.prune import PruneSettings
from pipeline.models.device import Resources
from pipeline.rerank.settings import RerankSettings
from pipeline.stages.predict import PredictSettings
from pipeline.stages.submit import SubmitSettings
from pipeline.support.errors import InputError
from pipeline.support.files import is_utf8
from pipeline.support.settings import Count, NonNegative, Positive, PositiveCount, settings
from pipeline.training.settings import TrainSettings

Stage = Literal["ingest", "prune", "featurize", "train", "predict", "rerank", "evaluate", "submit"]
STAGES: tuple[str, ...] = get_args(Stage)

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Collections = Annotated[
    list[CollectionName],
    Field(min_length=1),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


def _readable_by_polars(path: Path) -> Path:
    if not is_utf8(str(path)):
        raise ValueError(f"the path {os.fsencode(path)!r} is not UTF-8; choose another folder")
    return path


def _installed(wanted: bool) -> bool:
    if wanted and not find_spec("tensorboard"):
        raise ValueError("it is not installed: run `pip install '.[tensorboard]'` in the checkout")
    return wanted


def _seconds(limit: object) -> object:
    if not isinstance(limit, str | bool):
        return limit
    if not (found := re.fullmatch(r"(\d*\.?\d+) ?(|s|m|min|h|d)", str(limit).strip().lower())):
        raise ValueError("give seconds, or a number with a unit, as in 90m or 8h")
    return float(found[1]) * {"m": 60, "min": 60, "h": 3600, "d": 86400}.get(found[2], 1)


@settings
class DataSettings:
    root: Folder | None


@settings
class IngestSettings:
    exclude: list[str]
    skip_bad: bool


@settings
class EvaluateSettings:
    eval_indices: Folder | None
    reproduce: Count = 0


@settings
class LoggerSettings:
    tensorboard: Annotated[bool, AfterValidator(_installed)]


@settings
class CommonConfig:
    data: DataSettings
    out: Folder
    cache: Annotated[Folder, AfterValidator(_readable_by_polars)]
    collections: Collections | None
    plugins: list[str]
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)]
    device: str
    workers: PositiveCount | None
    memory_mb: PositiveCount
    checkpoint_seconds: NonNegative
    ingest: IngestSettings
    train: TrainSettings

    @property
    def memory(self) -> float:
        return self.memory_mb * 2.0**20

    @property
    def resources(self) -> Resources:
        return Resources(self.device, self.train.threads, self.memory, self.checkpoint_seconds)

    @property
    def training_splits(self) -> tuple[str, ...]:
        return ("train", "valid") if self.train.include_valid else ("train",)

    @property
    def unwanted_stages(self) -> tuple[str, ...]:
        return ()

    def require_apart_from(self, bundle: Path, name: str) -> None:
        if bundle.resolve() in (self.out.resolve(), (self.out / "bundle").resolve()):
            raise InputError(f"out={self.out} would overwrite {name}; choose another folder")


@settings
class RunConfig(CommonConfig):
    init: Folder | None
    until: Stage
    member: Count | None
    prune: PruneSettings
    featurize: FeatureSettings
    model: dict[str, Any]  # each model checks its own; see models/registry.py
    predict: PredictSettings
    rerank: RerankSettings
    evaluate: EvaluateSettings
    submit: SubmitSettings
    logger: LoggerSettings
    dry_run: bool = False
    time_limit: Annotated[Positive | None, BeforeValidator(_seconds)] = None

    def __post_init__(self) -> None:
        if self.init:
            self.require_apart_from(self.init, "init")

    @property
    def unwanted_stages(self) -> tuple[str, ...]:
        return STAGES[STAGES.index(self.until) + 1 :]

    def reaches(self, stage: Stage) -> bool:
        return stage not in self.unwanted_stages


@settings
class CvSettings:
    protocol: Literal["unseen", "sizes", "uniform", "seen"]
    seeds: PositiveCount
    folds: Annotated[int, Field(ge=2)]
    leave_one_out_up_to: Count
    pool_valid: bool = False
    configs: Annotated[int, Field(ge=2)]


@settings
class CvConfig(RunConfig):
    cv: CvSettings


@settings
class TuneSettings:
    trials: PositiveCount
    hours: Positive | None
    in_trials: dict[str, Any]
    space: dict[str, Any]


@settings
class TuneConfig(CvConfig):
    tune: TuneSettings


@settings
class CompressConfig(CommonConfig):
    bundle: Folder
    compress: CompressSettings

    def __post_init__(self) -> None:
        self.require_apart_from(self.bundle, "the teacher")
