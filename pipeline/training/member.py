"""A *member* is one of a model's networks. Here it is as planned, and as the cache holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import torch

from pipeline.data.prepared import PreparedGraph
from pipeline.formats.parquet import scan_table
from pipeline.graph.graph import Kind
from pipeline.models.network import Network
from pipeline.models.serialization import from_bytes, redescribed
from pipeline.support.entry import Entry
from pipeline.training.settings import TrainSettings

WEIGHTS, CURVE = "network.safetensors", "curve.parquet"


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    model: dict[str, Any]
    options: TrainSettings
    graphs: Sequence[PreparedGraph]
    visits: Sequence[float]  # per graph: how often training comes to it, beside the others
    watched: Sequence[PreparedGraph]  # its validation graphs
    seed: int
    steps: int
    fold: int | None  # the fold that it does not train on
    vote: float  # its weight among its model's members, on valid and test graphs
    collection: str | None  # set if it serves one collection only
    base: "Member | None" = None  # the member that it fine-tunes
    start: bytes | None = None  # or the stored network that it goes on from
    seconds: float | None = None  # after which it stops, whatever its step

    @property
    def kind(self) -> Kind:
        return self.graphs[0].file.kind


@dataclass(frozen=True)
class TrainedNetwork:
    entry: Entry
    modules: Sequence[str]  # its model's and its feature groups', which loading finds by name
    vote: float = 1
    calibrated: Mapping[str, float] = field(default_factory=dict)  # settings chosen after training

    def content(self) -> bytes:
        return redescribed((self.entry / WEIGHTS).read_bytes(), self.calibrated, vote=self.vote)

    def load(self, device: torch.device) -> Network[Any]:
        return from_bytes(self.content(), device).network

    def curve(self) -> pl.DataFrame:
        """One row per step."""
        return scan_table(self.entry / CURVE).collect()
