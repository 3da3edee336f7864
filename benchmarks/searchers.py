"""Ways to search a space, for counting measurements. Each yields what it measures, for ever."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.support.arrays import Floats, Ints
from pipeline.tools.autotune.cost_model import CostModel

Measure = Callable[[Ints], float]


@dataclass(frozen=True)
class Problem:
    """A point is a number for each of its coordinates. With `listed`, only those exist."""

    sizes: Ints  # (coordinates,)
    truth: Measure  # the runtime over the optimum's
    noise: float
    listed: Ints | None = None  # (points, coordinates)
    keys: Floats | None = None  # of those points, for the cost model

    def measure(self, point: Ints, rng: np.random.Generator) -> float:
        return self.truth(point) * float(np.exp(rng.normal(0, self.noise)))


Searcher = Callable[[Problem, np.random.Generator], Iterator[Ints]]


class _Unmeasured:
    """Turns a wish into the nearest point that exists and was not measured, so none is wasted."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem, self._rng, self._seen = problem, rng, set[bytes]()
        self._taken = np.zeros(0 if problem.listed is None else len(problem.listed))

    def nearest(self, wish: Ints) -> Ints:
        listed, point = self._problem.listed, wish.copy()
        if listed is not None:
            distance = (
                (listed != wish).sum(axis=1) + self._taken + self._rng.random(len(listed)) / 2
            )
            self._taken[distance.argmin()] = np.inf
            return np.asarray(listed[distance.argmin()])
        while point.tobytes() in self._seen:
            point = _mutated(point, self._problem.sizes, self._rng)
        self._seen.add(point.tobytes())
        return point


def _mutated(point: Ints, sizes: Ints, rng: np.random.Generator) -> Ints:
    changed, place = point.copy(), rng.choice(np.flatnonzero(sizes > 1))
    changed[place] = (point[place] + rng.integers(1, sizes[place])) % sizes[place]
    return changed


def random_search(problem: Problem, rng: np.random.Generator) -> Iterator[Ints]:
    if problem.listed is not None:
        yield from (problem.listed[row] for row in rng.permutation(len(problem.listed)))
    while True:
        yield rng.integers(problem.sizes)


def hill_climbing(
    problem: Problem, rng: np.random.Generator, start: Ints | None = None
) -> Iterator[Ints]:
    """Changes one coordinate of the best point so far."""
    unmeasured, fastest = _Unmeasured(problem, rng), np.inf
    best = point = unmeasured.nearest(next(random_search(problem, rng)) if start is None else start)
    while True:
        yield point
        if (runtime := problem.measure(point, rng)) < fastest:
            best, fastest = point, runtime
        point = unmeasured.nearest(_mutated(best, problem.sizes, rng))


def tpe(problem: Problem, rng: np.random.Generator) -> Iterator[Ints]:
    """Optuna's sampler with its defaults. It is told the point that was really measured."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=int(rng.integers(2**31))))
    space: dict[str, optuna.distributions.BaseDistribution] = {
        str(place): optuna.distributions.CategoricalDistribution(list(range(size)))
        for place, size in enumerate(problem.sizes.tolist())
    }
    unmeasured = _Unmeasured(problem, rng)
    while True:
        trial = study.ask(space)
        point = unmeasured.nearest(np.array([trial.params[name] for name in space]))
        yield point
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        chosen, runtime = dict(zip(space, point.tolist(), strict=True)), problem.measure(point, rng)
        study.add_trial(
            optuna.trial.create_trial(params=chosen, distributions=space, value=runtime)
        )


def guided(model: CostModel, problem: Problem, rng: np.random.Generator) -> Iterator[Ints]:
    while True:
        point = key = model.propose(1, among=problem.keys, short=True)[0]
        if problem.listed is not None:
            point = problem.listed[(problem.keys == key).all(axis=1).argmax()]
        yield point
        model.update([key], [problem.measure(point, rng)])
