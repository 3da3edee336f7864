"""The model that `tpurank.load` returns: from a graph or its file to scores, or to a cost model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import PositiveFloat

from pipeline import DEFAULT_MEMORY_MB
from pipeline.bundle.contents import StoredBundle
from pipeline.bundle.migration.model import needs_history
from pipeline.bundle.prior import build_untrained_bundle, open_bundle
from pipeline.bundle.ranker import Ranker
from pipeline.data.input_warnings import find_graph_warnings, log_input_warnings
from pipeline.data.inputs import Source, read_graph
from pipeline.data.tree import collection_of, default_beside
from pipeline.ensemble.score_table import BLEND, FIRST_MODEL, ScoreTable
from pipeline.ensemble.scorers import all_scorers
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.models.device import choose_device
from pipeline.report.operations import Operations, Row
from pipeline.support.arrays import Floats
from pipeline.support.errors import InputError, explain_failures
from pipeline.support.plugins import allow_plugin
from pipeline.support.progress import log
from pipeline.support.settings import parse_argument, parse_path
from pipeline.tools.autotune.candidates import ensure_candidates, with_legal_options
from pipeline.tools.autotune.tile_space import bounds_by_name

if TYPE_CHECKING:
    from pipeline.tools.autotune.cost_model import CostModel

History = bool | Source | None

# OpenMP's threads do not survive a fork, and a child that waits for them waits for ever.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class Bundle:
    """A trained ensemble. `tpurank.load` makes one."""

    def __init__(self, stored: StoredBundle, device: str, memory_mb: float) -> None:
        self._stored = stored
        self._memory_mb = memory_mb
        self._ranker = Ranker(stored, choose_device(device), memory_mb * 2**20)
        self._warned: set[str] = set()  # each kind of warning is given once

    @property
    def simulated(self) -> bool:
        """Whether it was trained on simulated data, and so knows nothing of real TPUs."""
        return self._stored.simulated

    @property
    def models(self) -> list[str]:
        """The names of its models. The first is "network"."""
        return list(self._stored.models)

    @property
    def scorers(self) -> list[str]:
        """The columns that a whole table of scores can have."""
        rerankers = [name for by_name in self._stored.rerankers.values() for name in by_name]
        return list(dict.fromkeys([*all_scorers(self.models), *rerankers]))

    @explain_failures()
    def score(
        self, graph: Source, collection: str | None = None, *, history: History = None
    ) -> Floats:
        """Return one float64 per config, in the file's order; lower is faster.

        `collection` picks that collection's own weights and networks. For a file in the dataset's
        tree it is read from the path. `history` says whether a search found the candidates, or is
        the same graph's searched file. By default the candidates themselves tell.
        """
        read, collection = self._open(graph, collection)
        if history is None and isinstance(graph, str | os.PathLike):
            history = self.read_searched_file(Path(graph).expanduser(), read)
        return self.score_table(read, collection, history).by_row(BLEND)

    def read_searched_file(self, path: Path, graph: Graph) -> Graph | None:
        """Return the file that a run would pair with this one of the dataset's tree."""
        other = default_beside(path)
        if not (self._ranker.pairs_files and other):
            return None
        searched = read_graph(other)
        return searched if searched.fingerprint() == graph.fingerprint() else None

    def score_table(
        self, graph: Graph, collection: str | None, history: History, *, whole: bool = False
    ) -> ScoreTable:
        """Return the blend's scores. A `whole` table has every other scorer's too."""
        if isinstance(history, bool | np.bool_):
            history = bool(history)
        elif history is not None:
            history = self._check_history(graph, read_graph(history))
        return self._ranker.score(graph, collection, history, whole=whole)

    @explain_failures()
    def cost_model(
        self, graph: Source, history: bool = False, *, collection: str | None = None, seed: int = 0
    ) -> "CostModel":
        """Prepare the graph once, to predict, update, propose and explain.

        `history` says that the graph's candidates came from a search, so that how often it kept
        an option is evidence. A bare program gets its own candidates.
        """
        from pipeline.tools.autotune.cost_model import CostModel  # scoring does without scipy
        from pipeline.tools.autotune.from_networks import CostModelBuilder

        history = parse_argument("history", history, bool)
        read, collection = self._open(graph, collection)
        name = self._ranker.runtime_model(read, collection)
        model = self._stored.models[name]
        networks = self._ranker.networks(name, read, collection)
        if read.kind == "layout" and needs_history(model) and not history:
            log.warning("this older bundle needs history, so the untrained model stands in")
            return Bundle(build_untrained_bundle(), "cpu", self._memory_mb).cost_model(
                read, seed=seed
            )
        if len(self._stored.settings(read.kind)) > 1:
            log.info('a cost model is made from one model of the bundle: here from "%s"', name)
        if not networks[0].predicts_runtimes:
            log.warning("this model only ranks: until it has measurements, its sizes mean nothing")
        if history and not len(read.configs):
            raise InputError("history needs the candidates of a search, and the graph has none")
        read = ensure_candidates(read)
        if isinstance(read.configs, LayoutConfigs) and not len(read.configs.nodes):
            raise InputError("the graph has no configurable node, so there is nothing to choose")
        example, _ = model.example(read)
        builder = CostModelBuilder(networks, self._ranker.memory)
        space = builder.build_space(example, with_legal_options(read), history=history, graph=read)
        return CostModel(space, seed)

    def layouts(self, graph: Graph, config: int) -> Row:
        """Return what a cost model's `layouts` gives, without the cost of preparing one."""
        if not isinstance(graph.configs, LayoutConfigs):
            return bounds_by_name(graph.configs.bounds[config])
        example, _ = self._stored.models[FIRST_MODEL].example(graph.sample_configs(1))
        (layouts,) = graph.configs.take(np.array([config])).expand()
        return Operations(example, graph).by_name(layouts)

    def _open(self, source: Source, collection: str | None) -> tuple[Graph, str | None]:
        collection = parse_argument("collection", collection, str | None)
        graph = read_graph(source)
        name = "a graph"
        if isinstance(source, str | os.PathLike):
            name = str(source)
            of_path = collection_of(Path(source).expanduser())
            if of_path and not collection:
                collection = of_path.name
        new = {
            kind: at for kind, at in find_graph_warnings(graph).items() if kind not in self._warned
        }
        log_input_warnings({name: new})
        self._warned |= set(new)
        return graph, collection

    def _check_history(self, graph: Graph, searched: Graph) -> Graph:
        if not self._ranker.pairs_files or graph.kind == "tile":
            raise InputError(
                "history can name a searched file only for a layout graph, and a bundle that was "
                "trained with featurize.groups.frequency and .paired"
            )
        if searched.kind != "layout" or searched.fingerprint() != graph.fingerprint():
            raise InputError("history is the file of another graph; name the same graph's")
        return searched


@explain_failures()
def load(
    bundle: str | os.PathLike[str],
    *,
    device: str = "auto",
    memory_mb: float = DEFAULT_MEMORY_MB,
    plugins: Sequence[str] = (),
) -> Bundle:
    """Open a bundle or a run's folder. The name "prior" gives the untrained model."""
    folder = parse_path("bundle", bundle)
    memory_mb = parse_argument("memory_mb", memory_mb, PositiveFloat)
    for entry in parse_argument("plugins", plugins, list[str | Path]):
        allow_plugin(str(entry))
    return Bundle(open_bundle(folder), device, memory_mb)
