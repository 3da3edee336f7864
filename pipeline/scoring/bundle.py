"""A loaded bundle: from a graph or its file to scores."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pydantic import PositiveFloat

from pipeline.autotune.candidates import or_candidates, with_legal_options
from pipeline.autotune.layout_rows import Operations
from pipeline.autotune.space import Row
from pipeline.autotune.tile_space import bounds_by_name
from pipeline.data.input_warnings import graph_warnings, log_input_warnings
from pipeline.data.inputs import Source, read_graph
from pipeline.data.tree import collection_of, default_beside
from pipeline.features.example import Example
from pipeline.features.featurizer import distinct_example
from pipeline.graph.collections import COLLECTIONS, TEST_FILE
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.models.baselines import RULES
from pipeline.models.device import choose_device, cuda_lost_in_fork
from pipeline.models.inference import ensemble_scores
from pipeline.models.network import Load, Network
from pipeline.models.registry import warn_if_over_budget
from pipeline.models.serialization import from_bytes, model_of
from pipeline.rerank.features import candidates
from pipeline.rerank.reranker import Reranker, Scores
from pipeline.scoring.prior import named_bundle, untrained_bundle
from pipeline.scoring.stored import StoredBundle
from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import InputError, failures_explained
from pipeline.support.plugins import allow
from pipeline.support.progress import log
from pipeline.support.settings import argument, path_argument

if TYPE_CHECKING:
    from pipeline.autotune.cost_model import CostModel


History = bool | Source | None

# OpenMP's threads do not survive a fork, and a child that waits for them waits for ever.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@dataclass(frozen=True)
class Ranker:
    """From featurized graphs to scores: an ensemble of networks, then perhaps a reranker."""

    networks: Sequence[Network[Any]]
    reranker: Reranker | None

    def scores(
        self, examples: Sequence[Example], collection: str | None, memory: float
    ) -> list[Floats]:
        """The final score of each example's configs, which must be distinct."""
        said = ensemble_scores(self.networks, examples, memory)
        pairs, reranker = list(zip(examples, said, strict=True)), self.reranker
        parts = reranker and {
            part
            for example, each in pairs
            for part in reranker.weights_of(collection, example.search_evidence, *each.familiarity)
        }
        if not reranker or not parts or parts == {"network"}:
            return [each.scores for each in said]
        tables = [candidates(*each, reranker, memory, parts) for each in pairs]
        return reranker.blends(tables, collection, parts)

    def by_scorer(self, example: Example, collection: str | None, memory: float) -> Scores:
        """The final score beside its parts', also those that have no weight in it."""
        (said,) = ensemble_scores(self.networks, [example], memory)
        if not (reranker := self.reranker):
            return {"network": said.scores, "blend": said.scores}
        table = candidates(example, said, reranker, memory, [*RULES, *reranker.learnt])
        return reranker.scores([table], collection)[0]


class Bundle:
    """A trained model. `pipeline.load` makes one."""

    def __init__(self, stored: StoredBundle, device: str, memory_mb: float) -> None:
        self._stored, self._memory = stored, memory_mb * 2**20
        self._models = {name: model_of(each[0]) for name, each in stored.networks.items()}
        self._warned: set[str] = set()  # each kind of warning is given once
        self._warned_of_memory = False
        self._device = choose_device(device)
        self._rankers: dict[tuple[str, torch.device], Ranker] = {}
        for name in stored.networks:
            self._ranker(name)

    @property
    def simulated(self) -> bool:
        """Whether it was trained on simulated data, and so knows nothing of real TPUs."""
        return self._stored.simulated

    @failures_explained()
    def score(
        self, graph: Source, collection: str | None = None, *, history: History = None
    ) -> Floats:
        """One float64 per config, in the file's order; lower is faster.

        `collection` picks that collection's own networks, if the bundle has any. It is read from
        the path of a file in the dataset's tree. `history` says whether a search found the
        candidates; by default they tell that themselves. Or it is the same graph's searched file.
        """
        read, collection = self._open(graph, collection)
        if history is None and isinstance(graph, str | os.PathLike):
            history = self.searched_beside(Path(graph).expanduser(), read)
        return self.by_scorer(read, collection, history, parts=False)["blend"]

    def searched_beside(self, path: Path, graph: Graph) -> Graph | None:
        """For `rank`: the file that a run would pair with this one of the dataset's tree."""
        if not (self._stored.features.pairs_files and (other := default_beside(path))):
            return None
        searched = read_graph(other)
        return searched if searched.fingerprint() == graph.fingerprint() else None

    def by_scorer(
        self, graph: Graph, collection: str | None, history: History, *, parts: bool
    ) -> dict[str, Floats]:
        """For `rank`: the blend's scores, and perhaps those of its parts."""
        ranker = self._ranker(self._serving(graph, collection))
        if not len(graph.configs):
            return {"blend": np.zeros(0)}
        example, number = self._example(graph, collection)
        if history is None or isinstance(history, bool | np.bool_):
            example = replace(example, history=None if history is None else bool(history))
        else:
            example = replace(example, searched=self._searched(graph, read_graph(history)))
        scores = (
            ranker.by_scorer(example, collection, self._memory)
            if parts
            else {"blend": ranker.scores([example], collection, self._memory)[0]}
        )
        return {name: values[number] for name, values in scores.items()}

    @failures_explained()
    def cost_model(
        self, graph: Source, history: bool = False, *, collection: str | None = None, seed: int = 0
    ) -> "CostModel":
        """Prepares the graph once, to predict, update, propose and explain.

        `history` says that the graph's candidates came from a search, so that how often it kept
        an option is evidence. A bare program gets its own candidates.
        """
        from pipeline.autotune.cost_model import CostModel  # scipy, which scoring does without
        from pipeline.autotune.from_networks import CostModelBuilder

        history = argument("history", history, bool)
        read, collection = self._open(graph, collection)
        serving = self._serving(read, collection)
        if read.kind == "layout" and self._stored.needs_history and not history:
            log.warning("a bundle of format 1 needs history, so the untrained model stands in")
            return Bundle(untrained_bundle(), "cpu", self._memory / 2**20).cost_model(
                read, seed=seed
            )
        if self._stored.features.revision == 1 or self._models[serving]["name"] != "shared":
            log.warning("this model only ranks: until it has measurements, its sizes mean nothing")
        builder = CostModelBuilder(self._ranker(serving).networks, self._memory)
        if history and not len(read.configs):
            raise InputError("history needs the candidates of a search, and the graph has none")
        read = or_candidates(read)
        if isinstance(read.configs, LayoutConfigs) and not len(read.configs.nodes):
            raise InputError("the graph has no configurable node, so there is nothing to choose")
        example, _ = self._example(read, collection)
        space = builder.space(example, with_legal_options(read), history=history, names=read.names)
        return CostModel(space, seed)

    def layouts(self, graph: Graph, config: int) -> Row:
        """For `rank`: what a cost model's `layouts` gives, without the cost of preparing one."""
        if not isinstance(graph.configs, LayoutConfigs):
            return bounds_by_name(graph.configs.bounds[config])
        example, _ = distinct_example(graph.sampled(1), self._stored.prune, self._stored.features)
        (layouts,) = graph.configs.take(np.array([config])).expand()
        return Operations(example, graph.names).by_name(layouts)

    def _ranker(self, name: str) -> Ranker:
        device = torch.device("cpu") if cuda_lost_in_fork() else self._device
        if (name, device) not in self._rankers:
            self._rankers[name, device] = Ranker(
                [from_bytes(content, device).network for content in self._stored.networks[name]],
                self._stored.rerankers.get(COLLECTIONS[name].kind if name in COLLECTIONS else name),
            )
        return self._rankers[name, device]

    def _open(self, source: Source, collection: str | None) -> tuple[Graph, str | None]:
        collection = argument("collection", collection, str | None)
        graph, name = read_graph(source), "a graph"
        if isinstance(source, str | os.PathLike):
            name, found = str(source), collection_of(Path(source).expanduser())
            collection = collection or (found.name if found else None)
        new = {kind: at for kind, at in graph_warnings(graph).items() if kind not in self._warned}
        log_input_warnings({name: new})
        self._warned |= set(new)
        return graph, collection

    def _searched(self, graph: Graph, searched: Graph) -> Example:
        if not self._stored.features.pairs_files or graph.kind == "tile":
            raise InputError(
                "history can name a searched file only for a layout graph, and a bundle that was "
                "trained with featurize.groups.frequency and .paired"
            )
        if searched.kind != "layout" or searched.fingerprint() != graph.fingerprint():
            raise InputError("history is the file of another graph; name the same graph's")
        listed = searched.sampled(TEST_FILE)
        return distinct_example(listed, self._stored.prune, self._stored.features)[0]

    def _serving(self, graph: Graph, collection: str | None) -> str:
        """The name of the networks for it."""
        if collection and (
            collection not in COLLECTIONS or COLLECTIONS[collection].kind != graph.kind
        ):
            raise InputError(f"{collection!r} is not a {graph.kind} collection")
        name = collection if collection in self._models else graph.kind
        if name not in self._models:
            raise InputError(f"the bundle has no {graph.kind} model")
        return name

    def _example(self, graph: Graph, collection: str | None) -> tuple[Example, Ints]:
        example, number = distinct_example(graph, self._stored.prune, self._stored.features)
        if graph.kind == "layout" and not self._warned_of_memory:
            name = self._serving(graph, collection)
            own = self._ranker(name).networks[0].inputs.collection
            load = Load(len(example.opcode), 0, len(example.configs), own, lambda: example)
            work = [(f"a graph of {len(graph.opcode):,} nodes", self._models[name], load)]
            self._warned_of_memory = warn_if_over_budget(work, self._memory)
        return example, number


def load_bundle(bundle: object, device: str, memory_mb: float, plugins: Sequence[str]) -> Bundle:
    folder = path_argument("bundle", bundle)
    memory_mb = argument("memory_mb", memory_mb, PositiveFloat)
    for entry in argument("plugins", plugins, list[str | Path]):
        allow(str(entry))
    return Bundle(named_bundle(folder), device, memory_mb)
