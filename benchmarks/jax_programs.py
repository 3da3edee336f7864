"""`tpurank.autotune` on small programs, on whatever device JAX has, beside random search."""

import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

import pipeline
from benchmarks.harness import print_table
from benchmarks.jax_examples import Program, build_programs
from pipeline.support.arrays import Floats
from pipeline.tools.autotune.cost_model import CostModel
from pipeline.tools.autotune.jax_tuning import Tuner, time_in_turn
from pipeline.tools.autotune.speedup import Speedup, estimate_speedup

_ROUNDS = 100


class _RandomSearch(CostModel):
    """Proposes the graph's candidates in turn. After config 0, those are uniform draws."""

    proposed = 0

    def propose(self, n: int, *, among: ArrayLike | None = None, short: bool = False) -> Floats:
        rows = 1 + self.proposed + np.arange(n)
        self.proposed += n
        return self.space.to_configs(self.space.candidates[rows])


def main(words: Sequence[str], budget: int, batch_scale: int) -> None:
    """Run the programs that have one of `words` in their names."""
    programs = build_programs(batch_scale)
    names = [name for name in programs if any(word in name for word in words)]
    print_table(
        f"Speed-ups over plain jit after {budget} trials, with 99 % intervals. "
        f"JAX {jax.__version__} on {jax.devices()[0].device_kind}.",
        [
            "program",
            "jit: ms",
            "claimed",
            "timed afresh",
            "random search, timed afresh",
            "largest error",
            "tuning: s",
        ],
        ([name, *_tune(programs[name], budget)] for name in names),
    )


def _tune(program: Program, budget: int) -> list[object]:
    f, arguments = program
    began = time.perf_counter()
    result = pipeline.autotune(f, *arguments, budget=budget)
    seconds = time.perf_counter() - began

    tuner = Tuner(f, arguments)
    model = tuner.prepare_model(pipeline.load("prior", device="cpu"), seed=0)
    assert model
    random_result = tuner.search(_RandomSearch(model.space), budget)

    # These are compiled anew, as in the next process of a user who saved the layouts.
    plain = jax.jit(f)
    tuned = pipeline.apply(f, result.layouts)
    random = pipeline.apply(f, random_result.layouts)
    expected = plain(*arguments)
    error = max(_relative_error(function(*arguments), expected) for function in (tuned, random))
    plain_runtimes, tuned_runtimes = time_in_turn(plain, tuned, arguments, _ROUNDS)
    return [
        1e3 * float(np.median(plain_runtimes)),
        _format(result.speedup) if result.speedup.is_clear_gain else "no gain",
        _format(estimate_speedup(plain_runtimes, tuned_runtimes)),
        _format(estimate_speedup(*time_in_turn(plain, random, arguments, _ROUNDS))),
        error,
        seconds,
    ]


def _relative_error(outputs: Any, expected: Any) -> float:
    """Return the largest error in any array, over that array's largest value."""
    pairs = zip(jax.tree.leaves(outputs), jax.tree.leaves(expected), strict=True)
    return max(float(abs(array - right).max() / abs(right).max()) for array, right in pairs)


def _format(speedup: Speedup) -> str:
    return f"{speedup:.2f} ({speedup.low:.2f} to {speedup.high:.2f})"
