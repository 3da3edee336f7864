"""The commands that read graph files: `rank`, `candidates` and `convert`."""

from collections import deque
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeInt

from pipeline.data.input_warnings import graph_warnings, log_input_warnings
from pipeline.data.inputs import Source, files_under, programs_under, read_graph, read_graphs
from pipeline.data.tree import collection_of, require_plain_name
from pipeline.formats.npz import LIMITS, write_graph, write_npz
from pipeline.formats.protobuf import read_protobuf
from pipeline.formats.submission import submitted, write_submission
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.metrics import ranking_of
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError, bulleted, failures_explained
from pipeline.support.files import write_json
from pipeline.support.outputs import replacing_own, require_apart
from pipeline.support.progress import log, track
from pipeline.support.settings import argument, path_argument
from pipeline.tools.autotune.candidates import NoChoiceError, or_candidates, with_candidates

if TYPE_CHECKING:
    import polars as pl

_USUAL_PREFIX = {"tile": "tile:xla", "layout": "layout"}  # for files outside the dataset's tree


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
    from pipeline.ensemble.score_table import BLEND, write_scores  # `convert` does without polars
    from pipeline.ensemble.scorers import all_scorers
    from pipeline.tools.loaded_bundle import load

    if seed < 0 or memory_mb < 1:
        raise InputError("--seed must be at least 0, and --memory-mb at least 1")
    files = files_under(inputs)
    require_apart(files, filter(None, [output, scores, best]))
    model = load(bundle, device=device, memory_mb=memory_mb, plugins=plugins)
    if model.simulated:
        log.warning("this bundle was trained on SIMULATED data")
    rankings: dict[str, Ints] = {}
    problems, warnings, layouts = [], {}, {}
    answers: dict[str, bool | Path] = {"true": True, "false": False}
    given = answers.get(history.lower(), Path(history)) if history else None

    def scored() -> "Iterator[list[pl.DataFrame]]":
        """Ranks every graph, and yields its rows of the scores."""
        for path in track(files, "rank", len(files)):
            collection = found.name if (found := collection_of(path)) else None
            try:
                for name, graph in _with_configs(path, alone=path in inputs):
                    row = f"{collection or _USUAL_PREFIX[graph.kind]}:{name}"
                    require_plain_name(name)
                    if row in rankings:
                        raise InputError(f"another input has the ID {row} too; rename one")
                    warnings[row] = graph_warnings(graph)
                    known = given if history else model.searched_beside(path, graph)
                    table = model.score_table(graph, collection, known, whole=bool(scores))
                    rankings[row] = submitted(graph.kind, ranking_of(table.by_row(BLEND), seed))
                    if best:
                        layouts[row] = model.layouts(graph, int(rankings[row][0]))
                    split = path.absolute().parent.name if collection else None
                    yield [table.frame(id=row, split=split)]
            except InputError as error:
                problems.append(f"{path}: {str(error).removeprefix(f'{path}: ')}")
        log_input_warnings(warnings)
        if problems:
            heading = "Nothing was written, since these cannot be ranked:"
            raise InputError(bulleted(heading, problems))
        if not rankings:
            raise InputError("none of the programs has a convolution, dot or reshape to lay out")

    if scores:
        with replacing_own("rank", scores):
            write_scores(scores, all_scorers(model.models), scored())
    else:
        deque(scored(), maxlen=0)
    if best:
        with replacing_own("rank", best):
            write_json(best, layouts)
    with replacing_own("rank", output):
        write_submission(output, rankings)
    log.info("wrote %s (rows: %d)", output, len(rankings))


def _with_configs(path: Path, *, alone: bool) -> Iterator[tuple[str, Graph]]:
    """A dump has many programs with no layout to choose. To name one `alone` is a mistake."""
    graphs = read_graphs(path)
    for name, read in graphs.items():
        try:
            graph = or_candidates(read)
        except NoChoiceError as error:
            if alone and len(graphs) == 1:
                raise
            log.info("%s is left out, since %s", name, error)
            continue
        if graph is not read:
            log.info("%s has no configs, so it gets those of `tpurank candidates`", name)
        yield name, graph


@failures_explained()
def candidates(
    program: Source, n: int = 1000, *, seed: int = 0, output: str | PathLike[str] | None = None
) -> Graph:
    """The program with n layout configs: the compiler's own choice, and then uniform draws."""
    n = argument("n", n, Annotated[int, Field(ge=1, le=LIMITS["configs"])])
    graph = with_candidates(read_graph(program), n, argument("seed", seed, NonNegativeInt))
    if output is not None:
        path = path_argument("output", output)
        require_apart([Path(program)] if isinstance(program, str | PathLike) else [], [path])
        with replacing_own("candidates", path):
            write_graph(path, graph)
        log.info("wrote %s (%d nodes, %d configs)", path, len(graph.opcode), n)
    return graph


def convert(inputs: Sequence[Path], output: Path) -> None:
    written: dict[Path, Path] = {}
    problems, warnings = [], {}
    for path, folder in _destinations(inputs, output).items():
        try:
            modules = read_protobuf(path)
        except InputError as error:
            problems.append(str(error))
            continue
        for module in modules:
            graph, target = module.graph, folder / f"{module.name}.npz"
            if written.setdefault(target, path) != path:
                problems.append(f"{path}: {written[target]} also gives {target.name}; rename one")
                continue
            warnings[str(target)] = graph_warnings(graph)
            arrays = {key: each for key, each in module.arrays.items() if key != "node_config_feat"}
            configs = graph.configs
            with replacing_own("convert", target):
                write_npz(target, arrays, configs if isinstance(configs, LayoutConfigs) else None)
            log.info("wrote %s (%d nodes, %d configs)", target, len(graph.opcode), len(configs))
            if not len(configs):
                log.info("`tpurank candidates` makes layout configs for a bare program")
    log_input_warnings(warnings)
    if problems:
        raise InputError(bulleted("These were not converted:", problems))


def _destinations(inputs: Sequence[Path], output: Path) -> dict[Path, Path]:
    """Each protobuf's folder. Subfolders are kept, since the dataset's names repeat among them."""
    found = {}
    for given in inputs:
        if not given.is_dir():
            found[given] = output
        else:
            found |= {p: output / p.parent.relative_to(given) for p in programs_under(given)}
    return found
