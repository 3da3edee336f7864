"""The first three stages in a row, and the choice of graphs to train on."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pipeline.errors import InputError
from pipeline.features.featurizer import FeatureSettings
from pipeline.formats.dataset import Dataset, GraphFile
from pipeline.graph.prune import PruneSettings
from pipeline.progress import log, some
from pipeline.stages.config import CommonConfig, Stage
from pipeline.stages.featurize import Item, featurize
from pipeline.stages.ingest import ingest
from pipeline.stages.prune import prune
from pipeline.stages.runner import Runner


@dataclass(frozen=True)
class Preparer:
    runner: Runner
    config: CommonConfig
    pruning: PruneSettings
    features: FeatureSettings

    def items(self, files: Sequence[GraphFile], until: Stage = "featurize") -> list[Item]:
        shards = ingest(self.runner, self.config, files)
        if until == "ingest":
            return []
        pruned = prune(self.runner, self.config.cache, shards, self.pruning)
        if until == "prune":
            return []
        return featurize(self.runner, self.config.cache, shards, pruned, self.features)

    def training_set(self, dataset: Dataset, items: Sequence[Item]) -> list[Item]:
        """A kind with nothing to train on in the chosen collections borrows from the others."""
        splits = ("train", "valid") if self.config.train.include_valid else ("train",)
        chosen = self.usable([item for item in items if item.file.split in splits])
        for kind in sorted({i.file.kind for i in items} - {i.file.kind for i in chosen}):
            have = {item.file.collection for item in items}
            others = [
                f
                for f in dataset.select(None, splits)
                if f.kind == kind and f.collection not in have
            ]
            if not (borrowed := self.usable(self.items(others))):
                raise InputError(
                    f"{dataset.root} has no {kind} graph to train on. Add {kind} train files with "
                    "`tpurank download`, or leave that kind out with collections=[...]."
                )
            log.warning(
                "the chosen collections have no usable %s training graphs; training on the others",
                kind,
            )
            chosen += borrowed
        return chosen

    def usable(self, items: Sequence[Item]) -> list[Item]:
        excluded = {item.key for item in items if self._is_excluded(item.file)}
        if names := [item.file.id for item in items if item.key in excluded]:
            log.info("left out of training by ingest.exclude: %s", some(names))
        if names := [item.file.id for item in items if not item.learnable]:
            log.warning(
                "nothing to learn (no two distinct configs differ in runtime), so left out of "
                "training: %s",
                some(names),
            )
        return [item for item in items if item.learnable and item.key not in excluded]

    def _is_excluded(self, file: GraphFile) -> bool:
        return any(
            name == pattern or fnmatchcase(name, pattern)
            for pattern in self.config.ingest.exclude
            for name in (file.id, file.path.stem)
        )


def warn_if_simulated(dataset: Dataset) -> None:
    if dataset.simulated:
        log.warning(
            "THIS DATA IS SIMULATED. Its scores say nothing about TPUs, and Kaggle will not accept "
            "its submission. `make data` or `tpurank download` fetches the real data."
        )
