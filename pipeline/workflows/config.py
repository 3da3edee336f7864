"""The whole configuration, typed and range-checked. The files in `conf/` explain each key."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from pipeline.bundle.prior import read_default_inputs
from pipeline.ensemble.score_table import FIRST_MODEL, RULES_ENTRY
from pipeline.ensemble.trial import ModelConfig
from pipeline.features.settings import FeatureSettings
from pipeline.graph.collections import CollectionName
from pipeline.graph.graph import Kind
from pipeline.graph.prune import PruneSettings
from pipeline.models.device import Resources
from pipeline.models.gnn.settings import Prior, find_prior
from pipeline.models.gnn.shrinkage import has_shrinkage
from pipeline.rerank.settings import RerankSettings
from pipeline.stages.predict import PredictSettings
from pipeline.stages.submit import SubmitSettings
from pipeline.support.errors import InputError
from pipeline.support.files import is_utf8
from pipeline.support.settings import Count, PositiveCount, settings
from pipeline.training.settings import TrainSettings

Stage = Literal[
    "ingest", "prune", "featurize", "train", "predict", "rerank", "blend", "evaluate", "submit"
]
STAGES: tuple[str, ...] = get_args(Stage)
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}

Reader = tuple[PruneSettings, FeatureSettings]  # how a model reads the graphs

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Collections = Annotated[
    list[CollectionName],
    Field(min_length=1),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


def _require_utf8(path: Path) -> Path:
    if not is_utf8(str(path)):  # polars could not read it
        raise ValueError(f"the path {os.fsencode(path)!r} is not UTF-8; choose another folder")
    return path


def _require_tensorboard(wanted: bool) -> bool:
    if wanted and not find_spec("tensorboard"):
        raise ValueError("it is not installed: run `pip install '.[tensorboard]'` in the checkout")
    return wanted


def parse_duration(text: str) -> float:
    """Return the seconds of a text such as "90m"."""
    match = re.fullmatch(r"(\d*\.?\d+) ?(|s|m|min|h|d)", text.strip().lower())
    if not match:
        raise ValueError("give seconds, or a number with a unit, as in 90m or 8h")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def _parse_time_limit(limit: object) -> object:
    return parse_duration(str(limit)) if isinstance(limit, str | bool) else limit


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
    reproduce: Count


@settings
class LoggerSettings:
    tensorboard: Annotated[bool, AfterValidator(_require_tensorboard)]


@settings
class ExecutorSettings:
    name: Literal["local", "ray"] = "local"
    address: str | None = None

    def __post_init__(self) -> None:
        if self.address and self.name != "ray":
            raise InputError(f"executor.address={self.address} needs executor=ray; add that")
        if self.name == "ray" and not find_spec("ray"):
            raise InputError("Ray is not installed: run `pip install '.[ray]'` in the checkout")


@settings
class CommonConfig:
    data: DataSettings
    out: Folder
    cache: Annotated[Folder, AfterValidator(_require_utf8)]
    collections: Collections | None
    plugins: list[str]
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)]
    device: str
    workers: PositiveCount | None
    memory_mb: PositiveCount
    checkpoint_seconds: NonNegativeFloat
    ingest: IngestSettings
    train: TrainSettings
    executor: ExecutorSettings = Field(default_factory=ExecutorSettings)

    @property
    def memory(self) -> float:
        return self.memory_mb * 2.0**20

    @property
    def resources(self) -> Resources:
        return Resources(self.device, self.train.threads, self.memory, self.checkpoint_seconds)

    @property
    def training_splits(self) -> tuple[str, ...]:
        return ("train", "valid") if self.train.include_valid else ("train",)

    def reaches(self, stage: Stage) -> bool:
        """Return whether the command goes as far as that stage."""
        return True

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
    # `tune` has none of the last three keys.
    ensemble: dict[str, ModelConfig | None] = Field(default_factory=dict)  # see cli/ensemble.py
    dry_run: bool = False
    time_limit: Annotated[PositiveFloat | None, BeforeValidator(_parse_time_limit)] = None

    def __post_init__(self) -> None:
        if self.init:
            self.require_apart_from(self.init, "init")

    def reaches(self, stage: Stage) -> bool:
        return STAGES.index(stage) <= STAGES.index(self.until)

    @property
    def models(self) -> dict[str, ModelConfig]:
        """The first model, and then the further ones."""
        first = ModelConfig(
            model=self.model,
            prune=self.prune,
            featurize=self.featurize,
            train=self.train,
            plugins=self.plugins,
        )
        return {FIRST_MODEL: first} | {
            name: model for name, model in self.ensemble.items() if model
        }

    @property
    def readers(self) -> dict[str, Reader]:
        """How each model reads the graphs, and how the rules do if that is not as the first.

        As baselines, the rules get what the default model does. In a blend they must read as the
        first model, since the bundle holds only its settings.
        """
        readers = {name: (model.prune, model.featurize) for name, model in self.models.items()}
        default_prune, default_features = read_default_inputs()
        groups = self.featurize.groups
        has_default_inputs = (
            self.prune == default_prune
            and self.featurize.operand_slots
            and all(groups.get(name) == is_on for name, is_on in default_features.groups.items())
        )
        if self.rerank.rules or has_default_inputs:
            return readers
        return readers | {RULES_ENTRY: (default_prune, default_features)}

    @property
    def prior(self) -> Prior:
        """The coefficients of the untrained model."""
        return find_prior(model.model for model in self.models.values())

    @property
    def chooses_on_validation(self) -> bool:
        return any(model.train.validation.chooses_weights for model in self.models.values())

    def needs_folds(self, kind: Kind) -> bool:
        """Return whether anything would learn from out-of-fold scores of that kind."""
        fits_shrinkage = self.predict.calibrate and has_shrinkage(kind, self.model)
        return self.rerank.enabled or self.rerank.rules or fits_shrinkage or len(self.models) > 1

    def uses_folds(self, kind: Kind) -> bool:
        if self.train.out_of_fold == "auto":
            return self.needs_folds(kind)
        return self.train.out_of_fold

    def with_model_settings(self, model: str, values: Mapping[str, Any]) -> Self:
        """Return the config with those keys, such as "train.seeds", changed for one model."""
        prefix = [] if model == FIRST_MODEL else ["ensemble", model]
        config = self
        for key, value in values.items():
            config = _with_value(config, prefix + key.split("."), value)
        return config


def _with_value(section: Any, path: list[str], value: Any) -> Any:
    """Return a copy of nested dataclasses and dictionaries, with `value` at `path`."""
    if not path:
        return value
    name, *rest = path
    if isinstance(section, dict):
        return section | {name: _with_value(section[name], rest, value)}
    return replace(section, **{name: _with_value(getattr(section, name), rest, value)})


@settings
class CvSettings:
    protocol: Literal["run", "unseen", "sizes", "uniform", "seen"]
    seeds: PositiveCount
    folds: Annotated[int, Field(ge=2)]
    leave_one_out_up_to: Count
    pool_valid: bool = False
    configs: Annotated[int, Field(ge=2)]


@settings
class CvConfig(RunConfig):
    cv: CvSettings
