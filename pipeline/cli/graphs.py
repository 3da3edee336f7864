"""The commands that read graph files: `rank`, `candidates` and `convert`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, NonNegativeInt

from pipeline.data.input_folders import find_graph_files
from pipeline.data.input_warnings import InputWarnings, find_graph_warnings, log_input_warnings
from pipeline.data.inputs import Source, read_graph, read_graphs
from pipeline.data.taken_names import TakenNames
from pipeline.data.tree import collection_of, require_plain_name
from pipeline.formats.npz import write_graph, write_npz
from pipeline.formats.npz_schema import LIMITS
from pipeline.formats.protobuf import ConvertedModule, read_protobuf
from pipeline.formats.submission import cut_to_submission, write_submission
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.support.arrays import Ints
from pipeline.support.errors import (
    InputError,
    explain_failures,
    explain_memory_errors,
    format_bullets,
)
from pipeline.support.files import write_json
from pipeline.support.outputs import choose_backup, protect_user_files, require_apart
from pipeline.support.progress import log, track
from pipeline.support.settings import parse_argument, parse_path
from pipeline.tools.autotune.candidates import NoChoiceError, draw_candidates, ensure_candidates

if TYPE_CHECKING:
    import polars as pl

    from pipeline.tools.loaded_bundle import Bundle

_USUAL_PREFIX = {"tile": "tile:xla", "layout": "layout"}  # for files outside the dataset's tree


@explain_memory_errors("Lower --memory-mb.", "Lower --memory-mb, or use --device cpu.")
def rank(
    bundle: Path,
    inputs: Sequence[Path],
    output: Path,
    scores: Path | None,
    device: str,
    memory_mb: int,
    seed: int,
    plugins: Sequence[str],
    history: str | None,
    best: Path | None,
) -> None:
    from pipeline.ensemble.score_table import write_scores  # `convert` does without polars
    from pipeline.tools.loaded_bundle import load

    if seed < 0 or memory_mb < 1:
        raise InputError("--seed must be at least 0, and --memory-mb at least 1")
    files = _list_input_files(inputs)
    require_apart(files, [path for path in (output, scores, best) if path])
    model = load(bundle, device=device, memory_mb=memory_mb, plugins=plugins)
    if model.simulated:
        log.warning("this bundle was trained on SIMULATED data")
    job = _RankJob(
        model=model,
        history=_parse_history(history),
        seed=seed,
        needs_all_scores=bool(scores),
        needs_layouts=bool(best),
    )
    score_frames = job.rank_files(files, named_by_user=inputs)
    backup_in = cache(choose_backup)
    if scores:
        with protect_user_files("rank", scores, backup=backup_in(scores.parent)):
            write_scores(scores, model.scorers, score_frames)
    else:
        for _ in score_frames:  # the graphs are ranked as their scores are taken
            pass
    if best:
        with protect_user_files("rank", best, backup=backup_in(best.parent)):
            write_json(best, job.best_layouts)
    with protect_user_files("rank", output, backup=backup_in(output.parent)):
        write_submission(output, job.rankings)
    log.info("wrote %s (rows: %d)", output, len(job.rankings))


def _list_input_files(inputs: Sequence[Path]) -> list[Path]:
    files = []
    for path in inputs:
        files += find_graph_files(path, with_npz=True) if path.is_dir() else [path]
    return list(dict.fromkeys(files))


def _parse_history(flag: str | None) -> bool | Path | None:
    if not flag:
        return None
    if flag.lower() in ("true", "false"):
        return flag.lower() == "true"
    return Path(flag)


@dataclass
class _RankJob:
    """The settings of one `rank` command, and its results so far by graph ID."""

    model: "Bundle"
    history: bool | Path | None  # None looks for a searched file beside each input
    seed: int
    needs_all_scores: bool
    needs_layouts: bool
    rankings: dict[str, Ints] = field(default_factory=dict)
    best_layouts: dict[str, Any] = field(default_factory=dict)
    warnings: dict[str, InputWarnings] = field(default_factory=dict)
    ids: TakenNames = field(default_factory=TakenNames)

    def rank_files(
        self, files: Sequence[Path], named_by_user: Sequence[Path]
    ) -> "Iterator[list[pl.DataFrame]]":
        """Rank the graphs one by one and yield their scores, which need not all fit in memory.

        Bad files are reported together at the end.
        """
        problems = []
        for path in track(files, "rank", len(files)):
            try:
                yield from self._rank_file(path, is_named=path in named_by_user)
            except InputError as error:
                problems.append(f"{path}: {str(error).removeprefix(f'{path}: ')}")
        log_input_warnings(self.warnings)
        if problems:
            heading = "Nothing was written, since these cannot be ranked:"
            raise InputError(format_bullets(heading, problems))
        if not self.rankings:
            raise InputError("none of the programs has a convolution, dot or reshape to lay out")

    def _rank_file(self, path: Path, *, is_named: bool) -> "Iterator[list[pl.DataFrame]]":
        """Rank each graph of the file. One without configs gets drawn candidates.

        A dump has many programs with no layout to choose, so those are passed over. It is an error
        only if the user named a file that holds nothing else.
        """
        collection = collection_of(path)
        collection_name = collection.name if collection else None
        graphs = read_graphs(path)
        for name, original in graphs.items():
            try:
                graph = ensure_candidates(original)
            except NoChoiceError as error:
                if is_named and len(graphs) == 1:
                    raise
                log.info("%s is left out, since %s", name, error)
                continue
            require_plain_name(name)
            graph_id = f"{collection_name or _USUAL_PREFIX[graph.kind]}:{name}"
            if not self.ids.take(graph_id, path, original):
                continue
            if graph is not original:
                log.info("%s has no configs, so it gets those of `tpurank candidates`", name)
            yield [self._rank_graph(graph, graph_id, path, collection_name)]

    def _rank_graph(
        self, graph: Graph, graph_id: str, path: Path, collection: str | None
    ) -> "pl.DataFrame":
        """Record the graph's ranking, and return its rows of the table of scores."""
        from pipeline.ensemble.score_table import BLEND

        self.warnings[graph_id] = find_graph_warnings(graph)
        history = (
            self.model.read_searched_file(path, graph) if self.history is None else self.history
        )
        table = self.model.score_table(graph, collection, history, whole=self.needs_all_scores)
        ranking = cut_to_submission(graph.kind, table.ranking(BLEND, graph.kind, self.seed))
        self.rankings[graph_id] = ranking
        if self.needs_layouts:
            self.best_layouts[graph_id] = self.model.layouts(graph, int(ranking[0]))
        split = path.absolute().parent.name if collection else None
        return table.to_frame(id=graph_id, split=split)


@explain_failures()
def candidates(
    program: Source, n: int = 1000, *, seed: int = 0, output: str | PathLike[str] | None = None
) -> Graph:
    """Return the program with n layout configs: the compiler's choice, then uniform draws."""
    n = parse_argument("n", n, Annotated[int, Field(ge=1, le=LIMITS["configs"])])
    graph = draw_candidates(read_graph(program), n, parse_argument("seed", seed, NonNegativeInt))
    if output is not None:
        path = parse_path("output", output)
        inputs = [Path(program)] if isinstance(program, str | PathLike) else []
        require_apart(inputs, [path])
        with protect_user_files("candidates", path):
            write_graph(path, graph)
        log.info("wrote %s (%d nodes, %d configs)", path, len(graph.opcode), n)
    return graph


def convert(inputs: Sequence[Path], output: Path) -> None:
    targets = TakenNames()
    problems = []
    warnings = {}
    backup_in = cache(choose_backup)
    for path, folder in _output_folders(inputs, output).items():
        try:
            modules = read_protobuf(path)
        except InputError as error:
            problems.append(str(error))
            continue
        for module in modules:
            target = folder / f"{module.name}.npz"
            try:
                if not targets.take(str(target), path, module.graph):
                    continue
            except InputError as error:
                problems.append(f"{path}: {error}")
                continue
            warnings[str(target)] = find_graph_warnings(module.graph)
            _write_module(target, module, backup_in(folder))
    log_input_warnings(warnings)
    if problems:
        raise InputError(format_bullets("These were not converted:", problems))


def _write_module(target: Path, module: ConvertedModule, backup: Path) -> None:
    configs = module.graph.configs
    # `write_npz` makes node_config_feat from the layouts, in the published dtype.
    arrays = {key: array for key, array in module.arrays.items() if key != "node_config_feat"}
    layouts = configs if isinstance(configs, LayoutConfigs) else None
    with protect_user_files("convert", target, backup=backup):
        write_npz(target, arrays, layouts)
    log.info("wrote %s (%d nodes, %d configs)", target, len(module.graph.opcode), len(configs))
    if not len(configs):
        log.info("`tpurank candidates` makes layout configs for a bare program")


def _output_folders(inputs: Sequence[Path], output: Path) -> dict[Path, Path]:
    """Return the folder that each input file is converted into.

    Subfolders are kept, since the dataset's names repeat among them.
    """
    folders = {}
    for file_or_folder in inputs:
        if file_or_folder.is_dir():
            for path in find_graph_files(file_or_folder, with_npz=False):
                folders[path] = output / path.parent.relative_to(file_or_folder)
        else:
            folders[file_or_folder] = output
    return folders
