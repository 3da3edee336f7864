"""A trial's ensemble members: as they are planned, and as the cache holds them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import polars as pl
import torch

from pipeline.data.prepared import PreparedGraph
from pipeline.formats.parquet import scan_table
from pipeline.graph.graph import Kind
from pipeline.models.network import Network
from pipeline.models.serialization import from_bytes, with_strength
from pipeline.support.entry import Entry

WEIGHTS, CURVE = "network.safetensors", "curve.parquet"


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    model: dict[str, Any]
    graphs: Sequence[PreparedGraph]
    visits: Sequence[float]  # per graph
    watched: Sequence[PreparedGraph]  # its validation graphs
    seed: int
    steps: int
    fold: int | None  # the fold that it does not train on
    vote: float = 1  # its weight in the ensemble
    collection: str | None = None
    base: "Member | None" = None  # the member that it fine-tunes
    start: bytes | None = None  # or the stored network that it goes on from
    pace: float = 1  # of the learning rate
    seconds: float | None = None  # after which it stops, whatever its step

    @property
    def kind(self) -> Kind:
        return self.graphs[0].file.kind


@dataclass(frozen=True)
class TrainedNetwork:
    entry: Entry
    modules: Sequence[str]  # its model's and its feature groups', which loading finds by name

    def content(self) -> bytes:
        return (self.entry / WEIGHTS).read_bytes()

    def load(self, device: torch.device, strength: float | None) -> Network[Any]:
        return from_bytes(with_strength(self.content(), strength), device).network

    def curve(self) -> pl.DataFrame:
        """One row per step."""
        return scan_table(self.entry / CURVE).collect()


@dataclass(frozen=True)
class Trial:
    kind: Kind
    seed: int
    training: Sequence[PreparedGraph]  # the measured graphs, then any uniform draws
    folds: Sequence[int]  # per training graph; empty if there is no reranker
    architectures: Sequence[str]  # per training graph
    targets: Sequence[PreparedGraph]
    joint: Sequence[Member]  # for any collection without members of its own
    own: dict[str, list[Member]]  # by collection

    def serving(self, collection: str) -> Sequence[Member]:
        return self.own.get(collection) or self.joint

    def with_members(self, change: Callable[[Member], Member]) -> Self:
        @cache
        def changed(member: Member) -> Member:
            return replace(change(member), base=member.base and changed(member.base))

        own = {name: list(map(changed, members)) for name, members in self.own.items()}
        return replace(self, joint=list(map(changed, self.joint)), own=own)

    @property
    def new_architectures(self) -> set[str]:
        """Those that one fold holds out whole."""
        folds = Counter(name for name, _ in set(zip(self.architectures, self.folds, strict=False)))
        return {name for name, count in folds.items() if count == 1}

    @property
    def members(self) -> list[Member]:
        """Bases come before the members that fine-tune them."""
        return list(dict.fromkeys([*self.joint, *(m for own in self.own.values() for m in own)]))
