"""The cost model on graphs that its bundle did not train on: learning, searching, explaining."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise, product
from statistics import fmean, geometric_mean

import numpy as np
from scipy.stats import rankdata

import pipeline
from benchmarks import searchers
from benchmarks.harness import Bench, compose_config, label, print_table, time_cpu
from benchmarks.held_out import HeldOut, hold_out_layout_graphs, hold_out_tile_kernels
from benchmarks.searchers import Problem, Searcher
from pipeline.features.frequency import OptionFrequencies
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import SLOT_SETS, TILE_WIDTH, LayoutConfigs
from pipeline.graph.effects import fit_effects
from pipeline.graph.metrics import kendall_tau, ranking_of
from pipeline.support.arrays import Floats, Ints
from pipeline.tools.autotune.cost_model import CostModel
from pipeline.tools.autotune.measuring import Replay
from pipeline.tools.autotune.space import keys_of

_MEASUREMENT_COUNTS = (0, 20, 50, 200)
_REPEATS = 10
_TEST_CONFIGS = 1000
_GOOD_ENOUGH = 1.01  # times the optimum's runtime
_MAX_TRIALS = 100
_NOISE = 0.002
_BUDGETS = (1, 20, 40, 80)
_MIN_TILE_CONFIGS = 20
_BASELINE_SEARCHERS: tuple[Searcher, ...] = (
    searchers.search_randomly,
    searchers.search_by_hill_climbing,
    searchers.search_with_tpe,
)


class Case:
    """Holds one graph, and the cost models of a bundle that did not train on it."""

    def __init__(self, held_out: HeldOut) -> None:
        self.name = label(held_out.file)
        self.graph = pipeline.read_graph(held_out.file.path)
        self.bundle = pipeline.load(held_out.bundle, device="cpu")
        self._models = {
            history: self.bundle.cost_model(self.graph, history) for history in (False, True)
        }

    def new_model(self, *, history: bool, seed: int = 0) -> CostModel:
        return self._models[history].afresh(seed)

    @property
    def layouts(self) -> LayoutConfigs:
        assert isinstance(self.graph.configs, LayoutConfigs)
        return self.graph.configs


# It learns from the runtimes of the first rows, and returns scores for the second.
Scorer = Callable[[Case, Ints, Ints], Floats]


def main(bench: Bench) -> None:
    graphs = [Case(held_out) for held_out in hold_out_layout_graphs(bench)]
    graph_names = [case.name for case in graphs]
    print_table(
        f"Tau on {_TEST_CONFIGS:,} configs, after measuring others. Means of {_REPEATS} draws.",
        ["scorer", "measurements", "mean", *graph_names],
        _measure_learning(graphs),
    )
    print_table(
        "Speed on one core.",
        ["graph", "prepare: ms", "options/s", "int8 rows/s", "float32 rows/s", "update of 600: ms"],
        (_measure_speed(case) for case in graphs),
    )
    print_table(
        "Explanations beside FITTED effects.",
        ["graph", "measurements", "the worst group is named", "error, of the difference"],
        chain.from_iterable(_measure_explanations(case) for case in graphs),
    )
    print_table(
        "The share of measured differences that the 80 % interval holds.",
        ["history", "measurements", "mean", *graph_names],
        _measure_coverage(graphs, histories=(False, True)),
    )
    kernels = [Case(held_out) for held_out in hold_out_tile_kernels(bench, _MIN_TILE_CONFIGS)]
    kernel_names = [case.name for case in kernels]
    print_table(
        "The same for tile.",
        ["history", "measurements", "mean", *kernel_names],
        _measure_coverage(kernels, histories=(False,)),
    )
    largest = max(graphs, key=lambda case: len(case.layouts.option_counts))
    print_table(
        f"Per cent above the optimum of {largest.name}'s FITTED effects, from the same start.",
        ["noise", "method", *(f"after {budget}" for budget in _BUDGETS)],
        _compare_from_the_same_start(largest),
    )
    for title, cases, make_problem in [
        (f"Layout, on FITTED effects with {_NOISE:.1%} noise", graphs, _make_fitted_problem),
        ("Layout, by replay", graphs, _make_replay_problem),
        ("Tile, by replay", kernels, _make_replay_problem),
    ]:
        print_table(
            f"{title}: measurements to come within 1 % of the optimum, counted up to "
            f"{_MAX_TRIALS}. Geometric means of {_REPEATS} searches.",
            ["graph", "ours", "with history", "random", "hill climbing", "TPE"],
            _compare_searchers(cases, make_problem),
        )


def _measure_learning(cases: Sequence[Case]) -> Iterator[list[object]]:
    scorers: list[tuple[str, Scorer, Sequence[int]]] = [
        ("the bundle alone", _score_with_bundle, [0]),
        ("cost model, with history", partial(_score_with_model, history=True), _MEASUREMENT_COUNTS),
        ("cost model", partial(_score_with_model, history=False), _MEASUREMENT_COUNTS),
        ("ridge regression", _score_with_ridge, _MEASUREMENT_COUNTS[1:]),
    ]
    for name, scorer, counts in scorers:
        for count in counts:
            taus = [_mean_tau(case, scorer, count) for case in cases]
            yield [name, count, fmean(taus), *taus]


def _mean_tau(case: Case, scorer: Scorer, measurement_count: int) -> float:
    runtime = case.graph.runtime
    taus = []
    for seed in range(_REPEATS):
        order = np.random.default_rng(seed).permutation(len(runtime))
        test_rows = order[-_TEST_CONFIGS:]
        scores = scorer(case, order[:measurement_count], test_rows)
        taus.append(kendall_tau(ranking_of(scores, seed), runtime[test_rows]))
    return fmean(taus)


def _score_with_bundle(case: Case, measured_rows: Ints, test_rows: Ints) -> Floats:
    """A bundle learns nothing from measurements."""
    graph = case.graph
    configs = graph.configs.take(test_rows)
    return case.bundle.score(replace(graph, configs=configs, runtime=graph.runtime[test_rows]))


def _score_with_model(case: Case, measured_rows: Ints, test_rows: Ints, *, history: bool) -> Floats:
    model = case.new_model(history=history)
    keys = keys_of(case.layouts)
    model.update(keys[measured_rows], case.graph.runtime[measured_rows])
    return model.predict(keys[test_rows])


def _score_with_ridge(case: Case, measured_rows: Ints, test_rows: Ints) -> Floats:
    """Regress the ranks of the measured runtimes on `_ridge_features`."""
    features = _ridge_features(case.layouts, np.append(measured_rows, test_rows))
    features = features - features[: len(measured_rows)].mean(axis=0)
    x_train, x_test = np.split(features, [len(measured_rows)])
    ranks = rankdata(case.graph.runtime[measured_rows])
    gram = x_train.T @ x_train + np.eye(features.shape[1])
    weights = np.linalg.solve(gram, x_train.T @ (ranks - ranks.mean()))
    return np.asarray(x_test @ weights)


def _ridge_features(configs: LayoutConfigs, rows: Ints) -> Floats:
    """Return one-hot options, one-hot output layouts, and the summed rarity of those layouts."""
    chosen = keys_of(configs)[rows] + configs.option_start[:-1]  # (rows, groups)
    output_layout = configs.option_classes[SLOT_SETS.index((0,))]  # (options,)
    one_hot_options = np.eye(len(configs.options))[chosen].sum(axis=1)
    one_hot_layouts = np.eye(output_layout.max() + 1)[output_layout[chosen]].sum(axis=1)
    frequencies = OptionFrequencies(configs, compose_config().featurize.frequency)
    rarity = frequencies.rarity((0,))[chosen].sum(axis=1, keepdims=True)
    return np.hstack([one_hot_options, one_hot_layouts, rarity])


def _measure_coverage(cases: Sequence[Case], histories: Sequence[bool]) -> Iterator[list[object]]:
    for history, count in product(histories, (0, 10)):
        shares = []
        for case in cases:
            hits: list[bool] = []
            for seed in range(_REPEATS):
                hits += _check_intervals(case, count, seed, history=history)
            shares.append(fmean(hits))
        yield [history, count, fmean(shares), *shares]


def _check_intervals(
    case: Case, measurement_count: int, seed: int, *, history: bool
) -> Iterator[bool]:
    """Yield whether each interval holds the measured difference.

    Unmeasured configs are compared with the predicted best of them, and with one another.
    """
    model = case.new_model(history=history)
    keys = keys_of(case.graph.configs)
    runtime = case.graph.runtime
    order = np.random.default_rng(seed).permutation(len(runtime))
    measured_rows, other_rows = np.split(order, [measurement_count])
    model.update(keys[measured_rows], runtime[measured_rows])
    best_row = other_rows[model.predict(keys[other_rows[:_TEST_CONFIGS]]).argmin()]
    for row, next_row in pairwise(other_rows[:20]):
        for against in (best_row, next_row):
            if (keys[row] != keys[against]).any():
                _, low, high = model.difference(row, against)
                yield low <= 100 * (runtime[row] / runtime[against] - 1) <= high


def _measure_speed(case: Case) -> list[object]:
    model = case.new_model(history=True)
    configs = case.layouts
    keys = keys_of(configs)[:20_000]
    rows = configs.take(np.arange(min(2000, len(configs)))).expand()
    rates = [
        len(batch) / time_cpu(partial(model.predict, batch), 3)
        for batch in (keys, rows, rows.astype(np.float32))
    ]
    update_seconds = time_cpu(lambda: model.update(keys[:2000], case.graph.runtime[:2000]))
    prepare_seconds = time_cpu(lambda: case.bundle.cost_model(case.graph, history=True))
    return [case.name, 1e3 * prepare_seconds, *rates, 1e3 * update_seconds]


def _measure_explanations(case: Case) -> Iterator[list[object]]:
    """Explain 20 configs of the slower half against the fastest, and compare by tied group."""
    configs = case.layouts
    keys = keys_of(configs)
    runtime = case.graph.runtime
    effect = fit_effects(configs, runtime)[keys + configs.option_start[:-1]]  # (configs, groups)
    fastest = int(runtime.argmin())
    rng = np.random.default_rng(0)
    slow_rows = rng.choice(np.flatnonzero(runtime > np.median(runtime)), 20)
    for count in (0, 50):
        model = case.new_model(history=True)
        measured_rows = rng.choice(len(runtime), count)
        model.update(keys[measured_rows], runtime[measured_rows])
        names_worst_group = []
        errors = []
        for row in slow_rows.tolist():
            causes = model.explain(row, fastest)
            explained = np.bincount(causes["group"], causes["percent"], minlength=effect.shape[1])
            fitted = 100 * (effect[row] - effect[fastest]) / (1 + effect[fastest].sum())
            names_worst_group.append(explained.argmax() == fitted.argmax())
            errors.append(np.abs(explained - fitted).sum() / np.abs(fitted).sum())
        yield [case.name, count, fmean(names_worst_group), float(np.median(errors))]


def _make_fitted_problem(case: Case) -> Problem:
    """Any combination of options exists, and has the runtime of the additive fit."""
    configs = case.layouts
    effect = fit_effects(configs, case.graph.runtime)
    return Problem(
        sizes=configs.option_counts,
        true_runtime=lambda point: 1 + effect[point + configs.option_start[:-1]].sum(),
        noise=_NOISE,
    )


def _make_replay_problem(case: Case) -> Problem:
    """Only the file's configs exist, and they have their measured runtimes."""
    replay = Replay(case.graph)
    choices = replay.keys
    if case.graph.kind == "tile":  # each list's bounds are followed by their sum and their product
        is_bound = np.arange(TILE_WIDTH) % (MAX_RANK + 2) < MAX_RANK
        choices = choices[:, is_bound]
    points = np.column_stack([np.unique(column, return_inverse=True)[1] for column in choices.T])
    relative_runtimes = replay.runtimes / replay.runtimes.min()
    runtime_by_point = {
        point.tobytes(): runtime for point, runtime in zip(points, relative_runtimes, strict=True)
    }
    return Problem(
        sizes=points.max(axis=0) + 1,
        true_runtime=lambda point: runtime_by_point[point.tobytes()],
        noise=0,
        points=points,
        keys=replay.keys,
    )


def _compare_searchers(
    cases: Sequence[Case], make_problem: Callable[[Case], Problem]
) -> Iterator[list[object]]:
    means_by_case = []
    for case in cases:
        problem = make_problem(case)
        counts = [_run_all_searchers(case, problem, seed) for seed in range(_REPEATS)]
        means = _geometric_column_means(counts)
        means_by_case.append(means)
        yield [case.name, *means]
    yield ["geometric mean", *_geometric_column_means(means_by_case)]


def _geometric_column_means(rows: Sequence[Sequence[float]]) -> list[float]:
    return [geometric_mean(column) for column in zip(*rows, strict=True)]


def _run_all_searchers(case: Case, problem: Problem, seed: int) -> list[int]:
    """Return the trials that each needs: the cost model, then with history, then the baselines."""
    with_cost_model: list[Searcher] = [
        partial(searchers.search_with_cost_model, case.new_model(history=history, seed=seed))
        for history in (False, True)
    ]
    return [
        _count_trials(problem, search(problem, np.random.default_rng(seed)))
        for search in [*with_cost_model, *_BASELINE_SEARCHERS]
    ]


def _count_trials(problem: Problem, points: Iterator[Ints]) -> int:
    for count, point in enumerate(islice(points, _MAX_TRIALS), start=1):
        if problem.true_runtime(point) <= _GOOD_ENOUGH:
            return count
    return _MAX_TRIALS


def _compare_from_the_same_start(case: Case) -> Iterator[list[object]]:
    """Hill climbing starts from the cost model's first proposal."""
    start = case.new_model(history=False).propose(1, short=True)[0]
    for noise, method in product((_NOISE, 0), ("ours", "hill climbing")):
        problem = replace(_make_fitted_problem(case), noise=noise)
        percent_above = []  # by seed and budget
        for seed in range(_REPEATS):
            rng = np.random.default_rng(seed)
            if method == "ours":
                model = case.new_model(history=False, seed=seed)
                points = searchers.search_with_cost_model(model, problem, rng)
            else:
                points = searchers.search_by_hill_climbing(problem, rng, start)
            runtimes = [problem.true_runtime(point) for point in islice(points, _BUDGETS[-1])]
            percent_above.append([100 * (min(runtimes[:budget]) - 1) for budget in _BUDGETS])
        yield [f"{noise:.1%}", method, *np.mean(percent_above, axis=0).tolist()]
