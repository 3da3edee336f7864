"""The commands that read graph files: `rank` and `convert`."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.arrays import Ints
from pipeline.data.inputs import files_under, read_graphs, require_candidates
from pipeline.data.tree import collection_of
from pipeline.errors import InputError, bulleted
from pipeline.formats.npz import write_npz
from pipeline.formats.protobuf import read_protobuf
from pipeline.formats.submission import submitted, write_submission
from pipeline.graph.configs import LayoutConfigs
from pipeline.metrics import ranking_of
from pipeline.progress import log, track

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
) -> None:
    from pipeline.formats.score_table import ScoreSpool  # polars and torch: `convert` does without
    from pipeline.scoring.bundle import load_bundle

    if seed < 0 or memory_mb < 1:
        raise InputError("--seed must be at least 0, and --memory-mb at least 1")
    files = files_under(inputs)
    taken = {path.resolve() for path in files}
    for target in filter(None, [output, scores]):
        if target.resolve() in taken:
            raise InputError(f"{target} is one of the inputs, or both outputs; name another file")
        taken.add(target.resolve())
    model = load_bundle(bundle, device, memory_mb, plugins)
    if model.simulated:
        log.warning("this bundle was trained on SIMULATED data")
    rankings: dict[str, Ints] = {}
    problems = []
    with TemporaryDirectory() as folder:
        spool = ScoreSpool(Path(folder))
        for path in track(files, "rank", len(files)):
            collection = found.name if (found := collection_of(path)) else None
            try:
                for name, graph in read_graphs(path).items():
                    row = f"{collection or _USUAL_PREFIX[graph.kind]}:{name}"
                    require_candidates(graph)
                    if row in rankings:
                        raise InputError(f"another input has the ID {row} too; rename one")
                    if scores:
                        said = model.by_scorer(graph, collection)
                        split = path.absolute().parent.name if collection else None
                        spool.add({"id": row, "split": split, "runtime": graph.runtime} | said)
                    final = said["blend"] if scores else model.score(graph, collection)
                    rankings[row] = submitted(graph.kind, ranking_of(final, seed))
            except InputError as error:
                problems.append(f"{path}: {str(error).removeprefix(f'{path}: ')}")
        if problems:
            heading = "Nothing was written, since these cannot be ranked:"
            raise InputError(bulleted(heading, problems))
        if scores:
            spool.write(scores)
    write_submission(output, rankings)
    log.info("wrote %s (%d rows)", output, len(rankings))


def convert(inputs: Sequence[Path], output: Path) -> None:
    written: dict[str, Path] = {}
    problems = []
    for path in dict.fromkeys(inputs):
        try:
            modules = read_protobuf(path)
        except InputError as error:
            problems.append(str(error))
            continue
        for module in modules:
            if written.setdefault(module.name, path) != path:
                problems.append(
                    f"{path}: {written[module.name]} also gives {module.name}.npz; rename one"
                )
                continue
            configs, target = module.graph.configs, output / f"{module.name}.npz"
            arrays = {
                key: array for key, array in module.arrays.items() if key != "node_config_feat"
            }
            write_npz(target, arrays, configs if isinstance(configs, LayoutConfigs) else None)
            log.info(
                "wrote %s (%d nodes, %d configs)", target, len(module.graph.opcode), len(configs)
            )
    if problems:
        raise InputError(bulleted("These were not converted:", problems))
