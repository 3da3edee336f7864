"""`tpurank.autotune`: searching a JAX function's layouts by timing it in this process."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.report.operations import Row
from pipeline.support.arrays import Floats
from pipeline.support.errors import InputError
from pipeline.support.progress import log
from pipeline.tools.autotune.candidates import draw_product_candidates
from pipeline.tools.autotune.compiled_hlo import digest_hlo
from pipeline.tools.autotune.cost_model import CostModel
from pipeline.tools.autotune.jax_program import (
    Function,
    JaxProgram,
    apply_layouts,
    lower_with_scopes,
    parse_choices,
)
from pipeline.tools.autotune.layout_space import LayoutSpace
from pipeline.tools.autotune.speedup import Speedup, estimate_speedup, measure_in_turn
from pipeline.tools.loaded_bundle import Bundle

_SECONDS_PER_MEASUREMENT = 0.01
_TRIAL_ROUNDS = 4
_FINALISTS = 4
_FINAL_ROUNDS = 25
_CONFIRMING_ROUNDS = 100
_NO_GAIN = Speedup(1.0, 1.0, 1.0)  # of plain `jit` over itself


@dataclass(frozen=True)
class AutotuneResult:
    function: Function
    speedup: Speedup
    layouts: Row


class Tuner:
    """Times a function's layouts in turn with plain `jit`, since a machine's speed drifts."""

    def __init__(self, f: Function, arguments: Sequence[Any]) -> None:
        self._f = f
        try:
            self._arguments = jax.device_put(arguments)  # so that no transfer is timed
            self._program = JaxProgram(f, self._arguments)
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"jax.jit cannot run the function on these arguments ({_first_line(error)}). "
                "Give real arrays, and bind all other arguments with functools.partial."
            ) from error
        self._default = self._compile(f)
        self._runtime_by_digest = {digest_hlo(self._default): 1.0}

    def prepare_model(self, bundle: Bundle, seed: int) -> CostModel | None:
        """Return a cost model of the function's products, or None if it has none."""
        if not self._program.equations:
            return None
        graph = draw_product_candidates(self._program.graph, self._program.equations)
        space = bundle.cost_model(graph).space
        assert isinstance(space, LayoutSpace)
        if jax.default_backend() != "tpu":
            space = space.for_other_hardware()
        return CostModel(space, seed)

    def search(self, model: CostModel, budget: int) -> AutotuneResult:
        """Try `budget` configs, of which the first is the compiler's choice."""
        default = np.full((len(self._program.equations), LAYOUT_WIDTH), -1)
        model.update([default], [1.0])
        layouts_by_runtime: dict[float, Row] = {}  # layouts with the same HLO count once
        with tqdm(range(1, budget), self._program.name, total=budget, initial=1) as trials:
            for _ in trials:
                proposals = model.propose(1)
                if not len(proposals):
                    break
                layouts, runtime = self.measure(model.layouts(proposals[0]))
                model.update(proposals, [runtime])
                if runtime < 1:
                    layouts_by_runtime.setdefault(runtime, layouts)
        if layouts_by_runtime:
            runtimes = sorted(layouts_by_runtime)[:_FINALISTS]
            result = self._confirm([layouts_by_runtime[runtime] for runtime in runtimes])
            if result.speedup.is_clear_gain:
                return result
        return self.keep_default(model.layouts(default))

    def keep_default(self, layouts: Row) -> AutotuneResult:
        return AutotuneResult(jax.jit(self._f), _NO_GAIN, layouts)

    def measure(self, layouts: Row) -> tuple[Row, float]:
        """Return the layouts that the compiler takes, and their runtime over that of plain `jit`.

        HLO that was timed before gets that time, and a failure gets NaN.
        """
        try:
            layouts, compiled = self._compile_taken(layouts)
            digest = digest_hlo(compiled)
            if digest not in self._runtime_by_digest:
                default_runtimes, runtimes = time_in_turn(
                    self._default, compiled, self._arguments, _TRIAL_ROUNDS
                )
                self._runtime_by_digest[digest] = runtimes.min() / default_runtimes.min()
        except Exception as error:  # the plain function works, so the layouts are at fault
            log.warning("a trial failed: %s", _first_line(error))
            return layouts, math.nan
        return layouts, self._runtime_by_digest[digest]

    def _compile_taken(self, layouts: Row) -> tuple[Row, jax.stages.Compiled]:
        """A layout that XLA undoes only adds copies, so compile again without it."""
        while True:
            compiled = self._compile(self._program.with_layouts(parse_choices(layouts)))
            taken = self._program.keep_taken(layouts, compiled)
            if taken == layouts:
                return layouts, compiled
            layouts = taken

    def _confirm(self, finalists: Sequence[Row]) -> AutotuneResult:
        """Choose a winner, since the fastest trial may have been lucky, and then time it afresh."""
        plain = jax.jit(self._f)

        def measure_speedup(function: Function, rounds: int) -> Speedup:
            return estimate_speedup(*time_in_turn(plain, function, self._arguments, rounds))

        functions = [apply_layouts(self._f, layouts) for layouts in finalists]
        winner = int(
            np.argmax([measure_speedup(function, _FINAL_ROUNDS) for function in functions])
        )
        speedup = measure_speedup(functions[winner], _CONFIRMING_ROUNDS)
        return AutotuneResult(functions[winner], speedup, finalists[winner])

    def _compile(self, function: Function) -> jax.stages.Compiled:
        return lower_with_scopes(function, self._arguments).compile()


def time_in_turn(
    first: Function, second: Function, arguments: Sequence[Any], rounds: int
) -> Floats:
    """Return the two functions' runtimes (2, rounds), in seconds."""
    timers = [partial(_time_call, function, arguments) for function in (first, second)]
    measure_in_turn(timers, rounds=1)  # a first call compiles, loads or allocates
    return measure_in_turn(timers, rounds)


def _time_call(function: Function, arguments: Sequence[Any]) -> float:
    """Return the seconds of the fastest of a few calls, since other work can only add time."""
    durations: list[float] = []
    while sum(durations) < _SECONDS_PER_MEASUREMENT:
        began = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        durations.append(time.perf_counter() - began)
    return min(durations)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
