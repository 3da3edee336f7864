"""The commands that read graph files: `rank` and `convert`."""

from collections.abc import Sequence
from pathlib import Path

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


def rank(
    bundle: Path, inputs: Sequence[Path], output: Path, device: str, memory_mb: int, seed: int
) -> None:
    from pipeline.scoring.bundle import Bundle  # torch, which `convert` does without
    from pipeline.scoring.stored import read_bundle

    if seed < 0 or memory_mb < 1:
        raise InputError("--seed must be at least 0, and --memory-mb at least 1")
    files = files_under(inputs)
    if output.resolve() in {path.resolve() for path in files}:
        raise InputError(f"-o {output} is one of the inputs; name another file")
    model = Bundle(read_bundle(bundle), device, memory_mb)
    if model.simulated:
        log.warning("this bundle was trained on SIMULATED data")
    rankings: dict[str, Ints] = {}
    problems = []
    for path in track(files, "rank", len(files)):
        collection = found.name if (found := collection_of(path)) else None
        try:
            for name, graph in read_graphs(path).items():
                row = f"{collection or ('tile:xla' if graph.kind == 'tile' else 'layout')}:{name}"
                require_candidates(graph)
                if row in rankings:
                    raise InputError(f"another input has the ID {row} too; rename one")
                rankings[row] = submitted(
                    graph.kind, ranking_of(model.score(graph, collection), seed)
                )
        except InputError as error:
            problems.append(f"{path}: {str(error).removeprefix(f'{path}: ')}")
    if problems:
        raise InputError(bulleted("Nothing was written, since these cannot be ranked:", problems))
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
