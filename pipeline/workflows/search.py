"""`tpurank search`: propose a config, measure it, update the cost model, and again."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.autotune.cost_model import CostModel
from pipeline.autotune.measuring import Command, MeasurementError, Replay, write_config
from pipeline.engine.run_folder import locked
from pipeline.formats import search_log
from pipeline.formats.search_log import Measurement
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.report import plots
from pipeline.support.errors import InputError
from pipeline.support.files import write_bytes, write_text
from pipeline.support.progress import log, print_table

_LOG, _TRIAL = "measurements.jsonl", "trial.npz"


def search(
    model: CostModel, graph: Graph, machine: Command | Replay, budget: int, out: Path
) -> None:
    """Proposals depend on the measurements alone, so a resumed search goes as an unbroken one."""
    among = machine.keys if isinstance(machine, Replay) else None
    which = {"graph": _fingerprint(graph), "source of runtimes": type(machine).__name__.lower()}
    with locked(out):
        done = search_log.open_log(out / _LOG, which)
        if done:
            log.info("search: resuming after %d measurements", len(done))
            _tell(model, done)
        while len(done) < budget:
            if not len(proposed := model.propose(1, among=among, short=True)):
                log.info("search: there is nothing left to measure")
                break
            done.append(_measure(machine, graph, proposed[0], out / _TRIAL))
            search_log.append(out / _LOG, done[-1])
            _tell(model, done[-1:])
            _say(done, budget)
        (out / _TRIAL).unlink(missing_ok=True)
        _conclude(model, graph, done, out)


def _measure(machine: Command | Replay, graph: Graph, key: np.ndarray, path: Path) -> Measurement:
    if isinstance(machine, Replay):
        return Measurement(key.tolist(), machine.measure(key))
    write_config(path, graph, key)
    try:
        return Measurement(key.tolist(), machine.measure(path))
    except MeasurementError as error:
        return Measurement(key.tolist(), None, str(error))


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


def _conclude(model: CostModel, graph: Graph, done: Sequence[Measurement], out: Path) -> None:
    runtimes = _runtimes(done)
    if np.isnan(runtimes).all():
        raise InputError(
            f"none of the {len(done)} trials gave a runtime; {out / _LOG} has the causes. Mend the "
            "command, then raise --budget or choose another folder for -o."
        )
    best = int(np.nanargmin(runtimes))
    key = np.array(done[best].config)
    table = model.describe(key)
    write_config(out / "best.npz", graph, key, runtimes[best])
    write_text(out / "best.csv", table.to_csv(index=False))
    write_bytes(out / "progress.png", plots.best_so_far(runtimes))
    print(f"The fastest of {len(done)} trials is number {best + 1}, at {runtimes[best]:.6g}:")
    shown = table.drop(columns="nodes", errors="ignore")
    print_table(list(shown), shown.astype(str).to_numpy().tolist())
    log.info("wrote best.npz, best.csv, progress.png and %s in %s", _LOG, out)


def _fingerprint(graph: Graph) -> str:
    """Of all that gives a logged config its meaning."""
    arrays, configs = [graph.node_feat, graph.opcode, graph.edges], graph.configs
    if isinstance(configs, LayoutConfigs):
        arrays += [configs.nodes, configs.group, configs.options, configs.option_counts]
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()
