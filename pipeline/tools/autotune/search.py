"""`tpurank search`: propose a config, measure it, update the cost model, and again."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pipeline.data.inputs import read_graph
from pipeline.engine.run_folder import locked
from pipeline.formats import search_log
from pipeline.formats.npz import write_graph
from pipeline.formats.protobuf import read_protobuf
from pipeline.formats.search_log import Config, Measurement
from pipeline.graph.configs import LAYOUT_WIDTH, LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.report import plots
from pipeline.support.arrays import numbers
from pipeline.support.errors import InputError
from pipeline.support.files import write_bytes, write_json, write_text
from pipeline.support.outputs import replacing_own, set_aside
from pipeline.support.progress import log, print_table
from pipeline.tools.autotune.candidates import or_candidates
from pipeline.tools.autotune.cost_model import CostModel
from pipeline.tools.autotune.measuring import Command, MeasurementError, Replay, only_config
from pipeline.tools.autotune.space import Keys

_LOG = "measurements.jsonl"
WRITTEN = (_LOG, "best.npz", "best.json", "best.csv", "progress.png")
_GIVE_UP_AFTER = 3  # failures, with no success
_RECHECKED, _USUAL_NOISE, _MOST_NOISE = 3, 0.05, 0.25  # trials, and their gaps in log runtime


def search(
    model: CostModel, graph: Graph, machine: Command | Replay, budget: int, out: Path
) -> None:
    """Proposals depend on the measurements alone, so a resumed search goes as an unbroken one."""
    among = machine.keys if isinstance(machine, Replay) else None
    which = {"graph": _fingerprint(graph), "source of runtimes": type(machine).__name__.lower()}
    default = _compilers_choice(model, graph, among)
    with locked(out):
        opened = partial(search_log.open_log, out / _LOG, which, partial(_check, model, machine))
        if (done := opened()) and not _any_worked(done):  # the command was at fault, not they
            set_aside(out, [_LOG])
            (out / _LOG).unlink()
            done = opened()
        if isinstance(machine, Command) and _last_command(out) != machine.identity:
            if done and not _agrees(model, machine, graph, done, out):
                set_aside(out, WRITTEN, "the earlier search's")
                (out / _LOG).unlink()
                done = opened()
            search_log.set_command(out / _LOG, machine.identity)
        if done:
            log.info("search: resuming after %d measurements", len(done))
            _tell(model, done)
        while len(done) < (budget if _any_worked(done) else min(budget, _GIVE_UP_AFTER)):
            proposed = [each for each in default if each not in [trial.config for trial in done]]
            if not (proposed := proposed or model.propose(1, among=among, short=True).tolist()):
                log.info("search: there is nothing left to measure")
                break
            done.append(_measure(model, machine, graph, proposed[0], out))
            search_log.append(out / _LOG, done[-1])
            _tell(model, done[-1:])
            _say(done, budget)
        _conclude(model, graph, done, default, out)


def graph_for(path: Path, out: Path) -> Graph:
    """A search that began on a program that was not inlined or partitioned stays on that."""
    if logged := search_log.header_of(out / _LOG):
        with suppress(InputError):
            graph = read_protobuf(path, as_written=True)[0].graph
            if _fingerprint(or_candidates(graph)) == logged.get("graph"):
                return graph
    return read_graph(path)


def _last_command(out: Path) -> object:
    return search_log.header_of(out / _LOG).get("command")


def _agrees(
    model: CostModel, machine: Command, graph: Graph, done: Sequence[Measurement], out: Path
) -> bool:
    """Whether a few earlier trials, from the fastest to the slowest, measure as they did."""
    worked = sorted((each for each in done if each.runtime), key=lambda each: each.runtime or 0)
    chosen = [worked[i] for i in np.unique(np.linspace(0, len(worked) - 1, _RECHECKED, dtype=int))]
    log.info("search: the command may have changed, so %d trials are measured again", len(chosen))
    again = [_measure(model, machine, graph, each.config, out) for each in chosen]
    if not _any_worked(again):
        raise InputError(f"--measure fails on trials that worked before: {again[0].error}")
    gaps = np.abs(np.log(_runtimes(again) / _runtimes(chosen)))
    if not (agrees := bool(np.median(gaps) < _USUAL_NOISE and gaps.max() < _MOST_NOISE)):
        log.warning("search: their runtimes differ from the log's, so the search starts afresh")
    return agrees


def _any_worked(done: Sequence[Measurement]) -> bool:
    return any(each.runtime for each in done)


def _check(model: CostModel, machine: Command | Replay, trial: Measurement) -> None:
    (key,) = model.space.keys(numbers([trial.config], "its config"))
    if isinstance(machine, Replay) and machine.measure(key) != trial.runtime:
        raise InputError("the graph's file has another runtime now; choose another folder for -o")


def _compilers_choice(model: CostModel, graph: Graph, among: Keys | None) -> list[Config]:
    """It alone, or nothing if it is unknown or cannot be replayed."""
    if isinstance(configs := graph.configs, LayoutConfigs):
        keys = model.space.keys(np.full((1, len(configs.nodes), LAYOUT_WIDTH), -1))
    else:  # a kernel's runtimes are relative to it
        keys = configs.bounds[graph.runtime == 1][:1]
    return [key.tolist() for key in keys if among is None or (among == key).all(axis=1).any()]


def _measure(
    model: CostModel, machine: Command | Replay, graph: Graph, config: Config, out: Path
) -> Measurement:
    if isinstance(machine, Replay):
        return Measurement(config, machine.measure(np.array(config)))
    with TemporaryDirectory(prefix="trial-", dir=out) as folder:
        _write_config(path := Path(folder, "trial.npz"), model, graph, Measurement(config, None))
        try:
            return Measurement(config, machine.measure(path))
        except MeasurementError as error:
            return Measurement(config, None, str(error))


def _write_config(path: Path, model: CostModel, graph: Graph, trial: Measurement) -> None:
    """In the published schema, and beside that as JSON."""
    (row,) = model.space.configs(model.space.keys(np.array([trial.config])))
    write_graph(path, only_config(graph, row, trial.runtime or np.nan), effort=1)
    write_json(path.with_suffix(".json"), model.layouts(trial.config))


def _tell(model: CostModel, some: Sequence[Measurement]) -> None:
    model.update([each.config for each in some], _runtimes(some))


def _runtimes(some: Sequence[Measurement]) -> np.ndarray:
    return np.array([each.runtime for each in some], np.float64)


def _say(done: Sequence[Measurement], budget: int) -> None:
    if (last := done[-1]).runtime is None:
        log.warning("trial %d of %d failed: %s", len(done), budget, last.error)
    else:
        best = np.nanmin(_runtimes(done))
        log.info("trial %d of %d: %.6g, best %.6g", len(done), budget, last.runtime, best)


def _conclude(
    model: CostModel, graph: Graph, done: Sequence[Measurement], default: list[Config], out: Path
) -> None:
    runtimes = _runtimes(done)
    if not _any_worked(done):
        raise InputError(
            f"none of the {len(done)} trials gave a runtime; {out / _LOG} has the causes. Mend the "
            "command, and run this again: those configs are then tried anew. If it is they that "
            "fail, another --seed proposes others."
        )
    best = int(np.nanargmin(runtimes))
    table = model.describe(done[best].config)
    with replacing_own("search", *(out / name for name in WRITTEN[1:])):
        _write_config(out / "best.npz", model, graph, done[best])
        write_text(out / "best.csv", table.to_csv(index=False))
        write_bytes(out / "progress.png", plots.best_so_far(runtimes))
    print(f"The fastest of {len(done)} trials is number {best + 1}, at {runtimes[best]:.6g}:")
    shown = table.drop(columns="nodes", errors="ignore")
    print_table(list(shown), shown.astype(str).to_numpy().tolist())
    for own in (each.runtime for each in done if each.config in default and each.runtime):
        gain = 100 * (own / runtimes[best] - 1)
        print(f"The compiler's own choice takes {own:.6g}, which is {gain:.2f} % longer.")
    log.info("wrote best.npz, best.json, best.csv, progress.png and %s in %s", _LOG, out)


def _fingerprint(graph: Graph) -> str:
    """Of all that gives a logged config its meaning."""
    arrays, configs = [graph.node_feat, graph.opcode, graph.edges], graph.configs
    if isinstance(configs, LayoutConfigs):
        arrays += [configs.nodes, configs.group, configs.options, configs.option_counts]
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()
