"""A *trial* trains on some graphs of one kind, and scores others.

`run` has one trial for layout and one for tile. `cv` has those for each of its own folds and seeds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pipeline.data.prepared import PreparedGraph
from pipeline.features.settings import FeatureSettings
from pipeline.graph.graph import Kind
from pipeline.graph.prune import PruneSettings
from pipeline.support.arrays import Floats
from pipeline.support.settings import settings
from pipeline.training.member import Member
from pipeline.training.settings import TrainSettings

# By model and by file: the graph, pruned and featurized for that model.
GraphsByModel = Mapping[str, Mapping[Path, PreparedGraph]]


@settings
class ModelConfig:
    """The sections of the config that each model of an ensemble has for itself."""

    model: dict[str, Any]
    prune: PruneSettings
    featurize: FeatureSettings
    train: TrainSettings
    plugins: list[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class Trial:
    """Its graphs are listed as the first model reads them; `as_read_by` gives another's view."""

    training: Sequence[PreparedGraph]
    targets: Sequence[PreparedGraph]  # the graphs to rank
    validation: Sequence[PreparedGraph]  # scored now and then during training
    prepared: GraphsByModel
    seed: int
    cv_fold: int | None = None  # which of `cv`'s folds the targets are
    name_suffix: str = ""  # for the names of its networks

    # workflows/plan.py adds the rest.
    architectures: Mapping[str, str] = field(default_factory=dict)  # of the training families
    likeness: Mapping[str, Floats] = field(default_factory=dict)  # of those to each target
    folds: Sequence[Sequence[PreparedGraph]] = ()  # the training graphs that each fold holds out
    models: Mapping[str, ModelConfig] = field(default_factory=dict)
    members: Sequence[Member] = ()

    @property
    def kind(self) -> Kind:
        return self.training[0].file.kind

    @property
    def graphs(self) -> list[PreparedGraph]:
        return [*self.training, *self.targets]

    @property
    def held_out(self) -> list[PreparedGraph]:
        return [graph for fold in self.folds for graph in fold]

    def members_of(self, model: str) -> list[Member]:
        return [member for member in self.members if member.model_name == model]

    def members_scoring(
        self, model: str, collection: str | None, fold: int | None = None
    ) -> list[Member]:
        """Return the model's members that score a graph of that collection.

        They are the collection's own members, or else the joint ones, or else all. If the graph is
        in a `fold`, they are only those that left that fold out.
        """
        members = self.members_of(model)
        specialised = [member for member in members if member.collection == collection]
        joint = [member for member in members if member.collection is None]
        members = specialised or joint or members
        return [member for member in members if fold in (None, member.fold)]

    def as_read_by(self, model: str, graph: PreparedGraph) -> PreparedGraph:
        """Return the same rows of the same file, with that model's pruning and features."""
        prepared = self.prepared[model][graph.file.path]
        return replace(
            graph,
            entry=prepared.entry,
            index=prepared.index,
            features=prepared.features,
            searched=prepared.searched,
        )
