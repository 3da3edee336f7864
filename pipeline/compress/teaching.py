"""One step of a compression chain: a method applied to one network, with a teacher's scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pipeline.compress import distillation, methods
from pipeline.compress.options import CompressSettings, Method
from pipeline.features.featurizer import FeatureSettings
from pipeline.graph.graph import Kind
from pipeline.models.resources import Resources
from pipeline.models.weights import StorableNetwork, from_bytes, to_bytes
from pipeline.scoring.scored import ConfigScores
from pipeline.training.fitting import NewNetwork, Schedule, fit_network
from pipeline.training.graphs import Supervised, TrainingGraph
from pipeline.training.options import TrainSettings

_FINETUNING_RATE = 0.25  # of the usual learning rate


@dataclass(frozen=True)
class CompressionStep:
    method: Method
    options: CompressSettings
    train: TrainSettings
    seed: int
    network: bytes  # what it starts from; distillation starts afresh
    features: FeatureSettings
    teacher: Sequence[ConfigScores]  # of the training graphs

    @property
    def kind(self) -> Kind:
        return self.teacher[0].graphs[0].file.kind

    @property
    def key(self) -> object:
        options = self.options
        own = {"distill": options.student, "kmeans": options.clusters, "int8": None, "qat": None}
        return [
            [self.method, own.get(self.method, options.weight_pruning), options.teaching],
            [self.method != "distill" and options.finetune, self.train, self.seed],
            [self.network, self.features, [shard.key for shard in self.teacher]],
        ]

    def apply(self, resources: Resources, checkpoint: Path) -> bytes:
        if self.method == "distill":
            student = NewNetwork(distillation.student_model(self.options.student), self.features)
            return to_bytes(self._fit(resources, checkpoint, student, 1))
        network = from_bytes(self.network, resources.claim())
        finetune = partial(self._fit, resources, None)
        return to_bytes(methods.apply(self.method, network, self.options, finetune))

    def _fit(
        self,
        resources: Resources,
        checkpoint: Path | None,
        start: NewNetwork | StorableNetwork,
        fraction: float,
    ) -> StorableNetwork:
        teaching, recipe = self.options.teaching, self.train.recipe(self.kind)
        listens = teaching.teacher_weight > 0
        graphs = [
            TrainingGraph(partial(_supervised, shard, index, listens=listens))
            for shard in self.teacher
            for index, graph in enumerate(shard.graphs)
            if listens or (graph.learnable and not graph.uniform)
        ]
        steps = math.ceil(fraction * self.train.steps_for(self.kind, len(graphs)))
        options = self.train.paced(1 if self.method == "distill" else _FINETUNING_RATE)
        schedule = Schedule(f"{self.kind} {self.method}", options, steps, self.seed, checkpoint)
        objective = distillation.distillation_objective(recipe, teaching) if listens else None
        return fit_network(start, graphs, schedule, resources, objective).result


def _supervised(shard: ConfigScores, index: int, *, listens: bool) -> Supervised:
    example = shard.graphs[index].load().example
    if shard.graphs[index].uniform:  # its labels are only fitted, and the teacher's are wanted
        example = replace(example, runtime=example.runtime * math.nan)
    if not listens:
        return Supervised(example)
    return Supervised(example, distillation.teacher_logits(example, shard.scores_of(index)))
