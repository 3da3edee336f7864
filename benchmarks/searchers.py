"""Ways to search a space, for counting measurements. Each yields what it measures, for ever."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.support.arrays import Floats, Ints
from pipeline.tools.autotune.cost_model import CostModel


@dataclass(frozen=True)
class Problem:
    """A point has a number for each coordinate. If `points` is given, only those exist."""

    sizes: Ints  # (coordinates,)
    true_runtime: Callable[[Ints], float]  # over the optimum's
    noise: float
    points: Ints | None = None  # (points, coordinates)
    keys: Floats | None = None  # of those points, for the cost model

    def measure(self, point: Ints, rng: np.random.Generator) -> float:
        return self.true_runtime(point) * float(np.exp(rng.normal(0, self.noise)))


Searcher = Callable[[Problem, np.random.Generator], Iterator[Ints]]


class _UnmeasuredPoints:
    """Moves a suggestion to the nearest point that exists and is new, so no trial is wasted."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem = problem
        self._rng = rng
        self._taken_points: set[bytes] = set()
        self._is_taken = np.zeros(0 if problem.points is None else len(problem.points), bool)

    def take_nearest(self, suggestion: Ints) -> Ints:
        points = self._problem.points
        if points is not None:
            tie_breaker = self._rng.random(len(points)) / 2
            distance = (points != suggestion).sum(axis=1) + tie_breaker
            nearest = np.where(self._is_taken, np.inf, distance).argmin()
            self._is_taken[nearest] = True
            return np.asarray(points[nearest])
        point = suggestion.copy()
        while point.tobytes() in self._taken_points:
            point = _mutate(point, self._problem.sizes, self._rng)
        self._taken_points.add(point.tobytes())
        return point


def _mutate(point: Ints, sizes: Ints, rng: np.random.Generator) -> Ints:
    """Return a copy of the point in which one random coordinate has another value."""
    coordinate = rng.choice(np.flatnonzero(sizes > 1))
    shift = rng.integers(1, sizes[coordinate])
    mutant = point.copy()
    mutant[coordinate] = (point[coordinate] + shift) % sizes[coordinate]
    return mutant


def search_randomly(problem: Problem, rng: np.random.Generator) -> Iterator[Ints]:
    if problem.points is not None:
        for row in rng.permutation(len(problem.points)):
            yield problem.points[row]
    while True:
        yield rng.integers(problem.sizes)


def search_by_hill_climbing(
    problem: Problem, rng: np.random.Generator, start: Ints | None = None
) -> Iterator[Ints]:
    """Change one coordinate of the best point so far."""
    if start is None:
        start = next(search_randomly(problem, rng))
    unmeasured = _UnmeasuredPoints(problem, rng)
    point = unmeasured.take_nearest(start)
    best_point = point
    best_runtime = np.inf
    while True:
        yield point
        runtime = problem.measure(point, rng)
        if runtime < best_runtime:
            best_point = point
            best_runtime = runtime
        point = unmeasured.take_nearest(_mutate(best_point, problem.sizes, rng))


def search_with_tpe(problem: Problem, rng: np.random.Generator) -> Iterator[Ints]:
    """Ask Optuna's TPE sampler, with its defaults."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=int(rng.integers(2**31)))
    study = optuna.create_study(sampler=sampler)
    space: dict[str, optuna.distributions.BaseDistribution] = {
        str(coordinate): optuna.distributions.CategoricalDistribution(list(range(size)))
        for coordinate, size in enumerate(problem.sizes.tolist())
    }
    unmeasured = _UnmeasuredPoints(problem, rng)
    while True:
        trial = study.ask(space)
        point = unmeasured.take_nearest(np.array([trial.params[name] for name in space]))
        yield point
        # The sampler is told the point that was really measured, in place of its suggestion.
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        params = dict(zip(space, point.tolist(), strict=True))
        runtime = problem.measure(point, rng)
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=space, value=runtime)
        )


def search_with_cost_model(
    model: CostModel, problem: Problem, rng: np.random.Generator
) -> Iterator[Ints]:
    while True:
        key = model.propose(1, among=problem.keys, short=True)[0]
        if problem.points is None:
            point = key
        else:
            point = problem.points[(problem.keys == key).all(axis=1).argmax()]
        yield point
        model.update([key], [problem.measure(point, rng)])
