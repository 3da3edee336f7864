"""A *member* is one of a model's networks. Here it is as planned, and as the cache holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl
import torch

from pipeline.data.prepared import PreparedGraph
from pipeline.formats.parquet import scan_table
from pipeline.graph.graph import Kind
from pipeline.models.device import Resources
from pipeline.models.network import Network
from pipeline.models.registry import find_model
from pipeline.models.serialization import change_description, from_bytes
from pipeline.support.entry import Entry
from pipeline.training.settings import TrainSettings

WEIGHTS = "network.safetensors"
CURVE = "curve.parquet"


@dataclass(frozen=True, eq=False, kw_only=True)
class Member:
    name: str  # for people, as in "layout fold 1"
    model_name: str  # in the ensemble
    model: dict[str, Any]  # the `model` section of its config
    settings: TrainSettings
    graphs: Sequence[PreparedGraph]
    visits: Sequence[float]  # per graph: how often training comes to it, relative to the others
    validation: Sequence[PreparedGraph]
    seed: int
    steps: int
    fold: int | None  # the fold that it does not train on
    collection: str | None  # set if it serves one collection only
    base: "Member | None" = None  # the member that it fine-tunes
    start: bytes | None = None  # or the stored network that it goes on from

    @property
    def kind(self) -> Kind:
        return self.graphs[0].file.kind

    def adapt_resources(self, resources: Resources) -> Resources:
        """LightGBM's trees have no weights to put on a GPU, so they leave that to the networks."""
        if find_model(self.model).has_weights:
            return resources
        return replace(resources, device="cpu")


@dataclass(frozen=True)
class TrainedNetwork:
    entry: Entry
    modules: Sequence[str]  # its model's and its feature groups', which loading finds by name
    calibrated: Mapping[str, float] = field(default_factory=dict)  # settings chosen after training

    def read_bytes(self) -> bytes:
        return change_description((self.entry / WEIGHTS).read_bytes(), self.calibrated)

    def load(self, device: torch.device) -> Network[Any]:
        return from_bytes(self.read_bytes(), device).network

    def read_curve(self) -> pl.DataFrame:
        """Return one row per step. stages/train.py writes its columns."""
        return scan_table(self.entry / CURVE).collect()

    @property
    def cpu_seconds(self) -> float:
        return float(self.read_curve()["cpu_seconds"][0])

    @property
    def ran_out_of_time(self) -> bool:
        return bool(self.read_curve()["out_of_time"][0])
