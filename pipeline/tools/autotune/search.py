"""`tpurank search`: propose a config, measure it, update the cost model, and again."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pipeline.data.inputs import read_graph
from pipeline.engine.run_folder import lock_folder
from pipeline.formats import search_log
from pipeline.formats.npz import write_graph
from pipeline.formats.protobuf import read_protobuf
from pipeline.formats.search_log import Config, Measurement
from pipeline.graph.configs import LAYOUT_WIDTH, Configs, LayoutConfigs, TileConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.ties import find_ties
from pipeline.report import plots
from pipeline.support.arrays import Floats, parse_numbers
from pipeline.support.errors import InputError
from pipeline.support.files import write_bytes, write_json, write_text
from pipeline.support.outputs import protect_user_files, set_aside
from pipeline.support.progress import log, print_table
from pipeline.tools.autotune.candidates import ensure_candidates
from pipeline.tools.autotune.cost_model import CostModel
from pipeline.tools.autotune.measuring import Command, MeasurementError, Replay
from pipeline.tools.autotune.space import Keys
from pipeline.tools.autotune.speedup import estimate_speedup, measure_in_turn

_LOG = "measurements.jsonl"
_RESULT_FILES = ("best.npz", "best.json", "best.csv", "progress.png")
OUTPUT_FILES = (_LOG, *_RESULT_FILES)
_GIVE_UP_AFTER = 3  # failures, with no success
_CONFIRMING_ROUNDS = 10
_RECHECKED_TRIALS = 4
_RECHECKING_ROUNDS = 3
# How far a rechecked trial may be from the log, in log runtime. The fastest of many trials is two
# or three deviations too low by luck, and a dozen runs may show only half of the deviation.
_MAX_DRIFT = 0.01
_MAX_DEVIATIONS = 6


def read_graph_to_search(path: Path, out: Path) -> Graph:
    """A search that began on a program that was not inlined or partitioned stays on that."""
    header = search_log.read_header(out / _LOG)
    if header:
        with suppress(InputError):
            graph = read_protobuf(path, as_written=True)[0].graph
            if _fingerprint(ensure_candidates(graph)) == header.get("graph"):
                return graph
    return read_graph(path)


@dataclass(frozen=True)
class Search:
    """Proposals depend on the measurements alone, so a resumed search goes as an unbroken one."""

    model: CostModel
    graph: Graph
    machine: Command | Replay
    out: Path

    def run(self, budget: int) -> None:
        compilers_choice = self._find_compilers_choice()
        with lock_folder(self.out):
            trials = self._resume()
            if trials:
                log.info("search: resuming after %d measurements", len(trials))
                self._update_model(trials)
            while len(trials) < budget and not _should_give_up(trials):
                config = self._choose_next(trials, compilers_choice)
                if config is None:
                    log.info("search: there is nothing left to measure")
                    break
                trial = self._measure(config)
                trials.append(trial)
                search_log.append(self._log_path, trial)
                self._update_model([trial])
                _log_progress(trials, budget)
            self._report(trials, compilers_choice)

    @property
    def _log_path(self) -> Path:
        return self.out / _LOG

    @property
    def _measurable_keys(self) -> Keys | None:
        """A replay can measure only these configs. A command can measure any, and has None."""
        return self.machine.keys if isinstance(self.machine, Replay) else None

    def _resume(self) -> list[Measurement]:
        """Return the log's trials. If they no longer count, set them aside and start a new log."""
        trials = self._open_log()
        if trials and not _any_worked(trials):  # the command was at fault, and not the configs
            set_aside(self.out, [_LOG])
            trials = self._restart_log()
        if trials and isinstance(self.machine, Command) and not self._recheck(trials):
            log.warning("search: their runtimes differ from the log's, so the search starts afresh")
            set_aside(self.out, OUTPUT_FILES, "the earlier search's")
            trials = self._restart_log()
        return trials

    def _open_log(self) -> list[Measurement]:
        header = {
            "graph": _fingerprint(self.graph),
            "source of runtimes": "replay" if isinstance(self.machine, Replay) else "command",
        }
        return search_log.open_log(self._log_path, header, self._check_logged_trial)

    def _restart_log(self) -> list[Measurement]:
        self._log_path.unlink()
        return self._open_log()

    def _check_logged_trial(self, trial: Measurement) -> None:
        (key,) = self.model.space.read_keys(parse_numbers([trial.config], "its config"))
        if isinstance(self.machine, Replay) and self.machine.measure(key) != trial.runtime:
            raise InputError(
                "the graph's file has another runtime now; choose another folder for -o"
            )

    def _recheck(self, trials: Sequence[Measurement]) -> bool:
        """Measure the fastest trial and a few others again, and say if they agree with the log."""
        successes = [trial for trial in trials if trial.runtime]
        successes.sort(key=lambda trial: trial.runtime or 0)
        # They stop short of the slowest, which is often an outlier.
        places = np.linspace(0, len(successes), _RECHECKED_TRIALS, endpoint=False, dtype=int)
        earlier = [successes[place] for place in np.unique(places)]
        log.info("search: %d earlier trials are measured again", len(earlier))
        first_round = self._measure_again(earlier, 1)
        if np.isnan(first_round).all():
            raise InputError(
                "--measure fails on trials that worked before. Mend the command, and run this "
                f"again: {self._log_path} is unchanged."
            )
        other_rounds = self._measure_again(earlier, _RECHECKING_ROUNDS - 1)
        return _agree(_runtimes(earlier), np.hstack([first_round, other_rounds]))

    def _measure_again(self, trials: Sequence[Measurement], rounds: int) -> Floats:
        """Return new runtimes (trials, rounds), with NaN for a failure. The log gets none."""

        def measure(config: Config) -> float:
            repeat = self._measure(config)
            if repeat.error:
                log.warning("a repeated trial failed: %s", repeat.error)
            return repeat.runtime or np.nan

        return measure_in_turn([partial(measure, trial.config) for trial in trials], rounds)

    def _find_compilers_choice(self) -> Config | None:
        """Return the compiler's own config, or None if it is unknown or cannot be replayed."""
        configs = self.graph.configs
        if isinstance(configs, LayoutConfigs):
            keys = self.model.space.read_keys(np.full((1, len(configs.nodes), LAYOUT_WIDTH), -1))
        else:  # a kernel's runtimes are relative to it
            keys = configs.bounds[self.graph.runtime == 1]
        if not len(keys):
            return None
        measurable = self._measurable_keys
        if measurable is not None and not (measurable == keys[0]).all(axis=1).any():
            return None
        return keys[0].tolist()

    def _choose_next(
        self, trials: Sequence[Measurement], compilers_choice: Config | None
    ) -> Config | None:
        """Return the compiler's choice first, then the model's proposals, and None after those."""
        tried = [trial.config for trial in trials]
        if compilers_choice is not None and compilers_choice not in tried:
            return compilers_choice
        proposals = self.model.propose(1, among=self._measurable_keys, short=True).tolist()
        return proposals[0] if proposals else None

    def _measure(self, config: Config) -> Measurement:
        if isinstance(self.machine, Replay):
            return Measurement(config, self.machine.measure(np.array(config)))
        with TemporaryDirectory(prefix="trial-", dir=self.out) as folder:
            path = Path(folder, "trial.npz")
            self._write_config(path, config, runtime=np.nan)
            try:
                return Measurement(config, self.machine.measure(path))
            except MeasurementError as error:
                return Measurement(config, None, str(error))

    def _update_model(self, trials: Sequence[Measurement]) -> None:
        self.model.update([trial.config for trial in trials], _runtimes(trials))

    def _write_config(self, path: Path, config: Config, runtime: float) -> None:
        """Write the graph with this one config in the published schema, and the config as JSON."""
        space = self.model.space
        rows = space.to_configs(space.read_keys(np.array([config])))
        configs: Configs
        if isinstance(self.graph.configs, LayoutConfigs):
            configs = find_ties(self.graph.configs.nodes, [rows])
        else:
            configs = TileConfigs(rows, np.ones(1, np.int64))
        graph = replace(self.graph, configs=configs, runtime=np.array([runtime]))
        write_graph(path, graph)
        write_json(path.with_suffix(".json"), self.model.layouts(config))

    def _report(self, trials: Sequence[Measurement], compilers_choice: Config | None) -> None:
        """Write and print the fastest trial, or the compiler's choice if that is as fast."""
        if not _any_worked(trials):
            raise InputError(
                f"none of the {len(trials)} trials gave a runtime; {self._log_path} has the "
                "causes. Mend the command, and run this again: those configs are then tried anew. "
                "If it is they that fail, another --seed proposes others."
            )
        runtimes = _runtimes(trials)
        fastest = int(np.nanargmin(runtimes))
        print(
            f"The fastest of {len(trials)} trials is number {fastest + 1}, "
            f"at {runtimes[fastest]:.6g}."
        )
        defaults = [trial for trial in trials if trial.config == compilers_choice]
        best, verdict = self._confirm(trials[fastest], defaults[0] if defaults else None)
        table = self.model.describe(best.config)
        result_paths = [self.out / name for name in _RESULT_FILES]
        with protect_user_files("search", *result_paths):
            self._write_config(self.out / "best.npz", best.config, best.runtime or np.nan)
            write_text(self.out / "best.csv", table.to_csv(index=False))
            write_bytes(self.out / "progress.png", plots.plot_best_so_far(runtimes))

        print(verdict)
        shown = table.drop(columns="nodes", errors="ignore")
        print_table(list(shown), shown.astype(str).to_numpy().tolist())
        log.info("wrote best.npz, best.json, best.csv, progress.png and %s in %s", _LOG, self.out)

    def _confirm(
        self, fastest: Measurement, default: Measurement | None
    ) -> tuple[Measurement, str]:
        """Return the best config with its runtime, and a sentence on its gain over `default`."""
        if default is None:
            return fastest, "The compiler's own choice is unknown, so no gain over it is confirmed."
        if default.config == fastest.config:
            return default, "That is the compiler's own choice, so there is no gain."
        if isinstance(self.machine, Replay):
            ratio = np.divide(*_runtimes([default, fastest]))
            return fastest, f"In the file, its speed-up over the compiler's choice is {ratio:.3f}."

        log.info("search: it and the compiler's choice are measured %d times", _CONFIRMING_ROUNDS)
        default_runtimes, runtimes = self._measure_again([default, fastest], _CONFIRMING_ROUNDS)
        if np.isnan(default_runtimes).all() and not np.isnan(runtimes).all():
            verdict = "The compiler's own choice fails, so no gain over it is confirmed."
            return _with_median(fastest, runtimes), verdict
        speedup = estimate_speedup(default_runtimes, runtimes)
        verdict = f"Measured again, its speed-up over the compiler's choice is {speedup!r}."
        if speedup.is_clear_gain:
            return _with_median(fastest, runtimes), verdict
        verdict += "\nThat is no gain, so the best is the compiler's own choice."
        return _with_median(default, default_runtimes), verdict


def _with_median(trial: Measurement, repeats: Floats) -> Measurement:
    if np.isnan(repeats).all():
        return trial
    return Measurement(trial.config, float(np.nanmedian(repeats)))


def _agree(logged: Floats, repeats: Floats) -> bool:
    """Say whether runtimes (trials,) lie within the noise of their repeats (trials, rounds).

    One failure says nothing of a trial's runtime, but a trial that always fails has changed.
    """
    log_repeats = np.ma.masked_invalid(np.log(repeats))
    if not log_repeats.count(axis=1).all():
        return False
    deviations = log_repeats.std(axis=1, ddof=1).filled(0)
    noise = np.median(deviations)  # one outlier must not excuse a real change
    gaps = np.abs(np.log(np.nanmedian(repeats, axis=1) / logged))
    return bool(gaps.max() <= _MAX_DRIFT + _MAX_DEVIATIONS * noise)


def _any_worked(trials: Sequence[Measurement]) -> bool:
    return any(trial.runtime for trial in trials)


def _should_give_up(trials: Sequence[Measurement]) -> bool:
    return len(trials) >= _GIVE_UP_AFTER and not _any_worked(trials)


def _runtimes(trials: Sequence[Measurement]) -> Floats:
    """Return the trials' runtimes, with NaN for one that failed."""
    return np.array([trial.runtime for trial in trials], np.float64)


def _log_progress(trials: Sequence[Measurement], budget: int) -> None:
    last = trials[-1]
    if last.runtime is None:
        log.warning("trial %d of %d failed: %s", len(trials), budget, last.error)
    else:
        best = np.nanmin(_runtimes(trials))
        log.info("trial %d of %d: %.6g, best %.6g", len(trials), budget, last.runtime, best)


def _fingerprint(graph: Graph) -> str:
    """Return a digest of all that gives a logged config its meaning."""
    arrays = [graph.node_feat, graph.opcode, graph.edges]
    configs = graph.configs
    if isinstance(configs, LayoutConfigs):
        arrays += [configs.nodes, configs.group, configs.options, configs.option_counts]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
