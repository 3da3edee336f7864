"""The cost model on graphs that its bundle did not train on: learning, searching, explaining."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise, product
from statistics import fmean, geometric_mean

import numpy as np
from scipy.stats import rankdata

import pipeline
from benchmarks import searchers
from benchmarks.harness import Bench, configured, cpu_seconds, label, table
from benchmarks.held_out import HeldOut, layout_graphs, tile_kernels
from benchmarks.searchers import Problem, Searcher
from pipeline.features.frequency import OptionFrequencies
from pipeline.graph.configs import SLOT_SETS, LayoutConfigs
from pipeline.graph.effects import fit_effects
from pipeline.graph.metrics import kendall_tau, ranking_of
from pipeline.support.arrays import Floats, Ints
from pipeline.tools.autotune.cost_model import CostModel
from pipeline.tools.autotune.measuring import Replay, keys_of

_MEASUREMENTS = (0, 20, 50, 200)
_REPEATS, _JUDGED_ON = 10, 1000
_WITHIN, _GIVE_UP, _NOISE = 1.01, 100, 0.002
_PEERS: tuple[Searcher, ...] = (searchers.random_search, searchers.hill_climbing, searchers.tpe)
_BUDGETS = (1, 20, 40, 80)
_LONG_TILE_LIST = 20


class Subject:
    def __init__(self, held: HeldOut) -> None:
        self.name, self.graph = label(held.file), pipeline.read_graph(held.file.path)
        self.bundle = pipeline.load(held.bundle, device="cpu")
        self._prepared = {h: self.bundle.cost_model(self.graph, h) for h in (False, True)}

    def model(self, history: bool, seed: int = 0) -> CostModel:
        return self._prepared[history].afresh(seed)

    @property
    def layouts(self) -> LayoutConfigs:
        assert isinstance(self.graph.configs, LayoutConfigs)
        return self.graph.configs


def main(bench: Bench) -> None:
    graphs = [Subject(held) for held in layout_graphs(bench)]
    names = [each.name for each in graphs]
    table(
        f"Tau on {_JUDGED_ON:,} configs, after measuring others. Means of {_REPEATS} draws.",
        ["scorer", "measurements", "mean", *names],
        _learning(graphs),
    )
    header = [
        "graph",
        "prepare: ms",
        "options/s",
        "int8 rows/s",
        "float32 rows/s",
        "update of 600: ms",
    ]
    table("Speed on one core.", header, map(_speed, graphs))
    header = ["graph", "measurements", "the worst group is named", "error, of the difference"]
    table(
        "Explanations beside FITTED effects.",
        header,
        (row for g in graphs for row in _explaining(g)),
    )
    table(
        "The share of measured differences that the 80 % interval holds.",
        ["history", "measurements", "mean", *names],
        _coverage(graphs, (False, True)),
    )
    kernels = [Subject(held) for held in tile_kernels(bench, _LONG_TILE_LIST)]
    header = ["history", "measurements", "mean", *(each.name for each in kernels)]
    table("The same for tile.", header, _coverage(kernels, (False,)))
    largest = max(graphs, key=lambda each: len(each.layouts.option_counts))
    table(
        f"Per cent above the optimum of {largest.name}'s FITTED effects, from the same start.",
        ["noise", "method", *(f"after {count}" for count in _BUDGETS)],
        _from_the_same_start(largest),
    )
    for title, subjects, problem in [
        (f"Layout, on FITTED effects with {_NOISE:.1%} noise", graphs, _fitted),
        ("Layout, by replay", graphs, _replayed),
        ("Tile, by replay", kernels, _replayed),
    ]:
        table(
            f"{title}: measurements to come within 1 % of the optimum, counted up to {_GIVE_UP}. "
            f"Geometric means of {_REPEATS} searches.",
            ["graph", "ours", "with history", "random", "hill climbing", "TPE"],
            _searching(subjects, problem),
        )


def _learning(graphs: Sequence[Subject]) -> Iterator[list[object]]:
    scorers: dict[str, Callable[[Subject, Ints, Ints], Floats]] = {
        "cost model, with history": partial(_updated, True),
        "cost model": partial(_updated, False),
        "ridge regression": _ridge,
    }
    rows: list[tuple[str, int, Callable[[Subject, Ints, Ints], Floats]]]
    rows = [("the bundle alone", 0, _alone)]
    rows += [
        (name, count, f)
        for name, f in scorers.items()
        for count in _MEASUREMENTS
        if count or f is not _ridge
    ]
    for name, count, scorer in rows:
        taus = [
            fmean(_tau(each, scorer, count, seed) for seed in range(_REPEATS)) for each in graphs
        ]
        yield [name, count, fmean(taus), *taus]


def _tau(
    subject: Subject, scorer: Callable[[Subject, Ints, Ints], Floats], count: int, seed: int
) -> float:
    order = np.random.default_rng(seed).permutation(len(subject.graph.runtime))
    judged = order[-_JUDGED_ON:]
    scores = scorer(subject, order[:count], judged)
    return kendall_tau(ranking_of(scores, seed), subject.graph.runtime[judged])


def _alone(subject: Subject, _: Ints, judged: Ints) -> Floats:
    graph = subject.graph
    return subject.bundle.score(
        replace(graph, configs=graph.configs.take(judged), runtime=graph.runtime[judged])
    )


def _updated(history: bool, subject: Subject, measured: Ints, judged: Ints) -> Floats:
    model, keys = subject.model(history), subject.layouts.choices.T
    model.update(keys[measured], subject.graph.runtime[measured])
    return model.predict(keys[judged])


def _ridge(subject: Subject, measured: Ints, judged: Ints) -> Floats:
    """Of ranks, on one-hot options, one-hot output layouts, and the rarity of those."""
    configs = subject.layouts
    chosen = configs.choices.T[np.append(measured, judged)] + configs.option_start[:-1]
    output = configs.option_classes[SLOT_SETS.index((0,))]
    rarity = (
        OptionFrequencies(configs, configured().featurize.frequency)
        .rarity((0,))[chosen]
        .sum(axis=1, keepdims=True)
    )
    hot = [
        np.eye(each.max() + 1)[each][chosen].sum(axis=1)
        for each in (np.arange(len(output)), output)
    ]
    x = np.hstack([*hot, rarity])
    x, y = x - x[: len(measured)].mean(axis=0), rankdata(subject.graph.runtime[measured])
    known, rest = np.split(x, [len(measured)])
    return np.asarray(
        rest @ np.linalg.solve(known.T @ known + np.eye(x.shape[1]), known.T @ (y - y.mean()))
    )


def _coverage(graphs: Sequence[Subject], histories: Sequence[bool]) -> Iterator[list[object]]:
    for history, count in product(histories, (0, 10)):
        shares = [
            fmean(held for seed in range(_REPEATS) for held in _covered(each, history, count, seed))
            for each in graphs
        ]
        yield [history, count, fmean(shares), *shares]


def _covered(subject: Subject, history: bool, count: int, seed: int) -> Iterator[bool]:
    """Unmeasured configs, against the predicted best of them and against one another."""
    model, keys = subject.model(history), keys_of(subject.graph.configs)
    runtime = subject.graph.runtime
    measured, rest = np.split(np.random.default_rng(seed).permutation(len(runtime)), [count])
    model.update(keys[measured], runtime[measured])
    best = rest[model.predict(keys[rest[:_JUDGED_ON]]).argmin()]
    for config, other in pairwise(rest[:20]):
        for against in (best, other):
            if (keys[config] != keys[against]).any():
                _, low, high = model.difference(config, against)
                first, second = runtime[[config, against]]
                yield low <= 100 * (first - second) / min(first, second) <= high


def _speed(subject: Subject) -> list[object]:
    model, configs = subject.model(True), subject.layouts
    keys, rows = (
        configs.choices.T[:20_000],
        configs.take(np.arange(min(2000, len(configs)))).expand(),
    )
    rates = [
        len(each) / cpu_seconds(partial(model.predict, each), 3)
        for each in (keys, rows, rows.astype(np.float32))
    ]
    updating = cpu_seconds(lambda: model.update(keys[:2000], subject.graph.runtime[:2000]))
    return [
        subject.name,
        1e3 * cpu_seconds(lambda: subject.bundle.cost_model(subject.graph, True)),
        *rates,
        1e3 * updating,
    ]


def _explaining(subject: Subject) -> Iterator[list[object]]:
    """Each of 20 configs of the slower half, against the fastest; by tied group."""
    configs, runtime, rng = subject.layouts, subject.graph.runtime, np.random.default_rng(0)
    effect = fit_effects(configs, runtime)[configs.choices.T + configs.option_start[:-1]]
    fastest, slow = (
        int(runtime.argmin()),
        rng.choice(np.flatnonzero(runtime > np.median(runtime)), 20),
    )
    for count in (0, 50):
        model, measured = subject.model(True), rng.choice(len(runtime), count)
        model.update(configs.choices.T[measured], runtime[measured])
        named, errors = [], []
        for config in slow.tolist():
            told = model.explain(config, fastest)
            said = np.bincount(told["group"], told["percent"], effect.shape[1])
            fitted = 100 * (effect[config] - effect[fastest]) / (1 + effect[fastest].sum())
            named.append(said.argmax() == fitted.argmax())
            errors.append(np.abs(said - fitted).sum() / np.abs(fitted).sum())
        yield [subject.name, count, fmean(named), float(np.median(errors))]


def _fitted(subject: Subject) -> Problem:
    configs = subject.layouts
    effect = fit_effects(configs, subject.graph.runtime)
    return Problem(
        configs.option_counts,
        lambda point: 1 + effect[point + configs.option_start[:-1]].sum(),
        _NOISE,
    )


def _replayed(subject: Subject) -> Problem:
    replay = Replay(subject.graph)
    columns = (
        replay.keys if subject.graph.kind == "layout" else replay.keys[:, np.arange(24) % 8 < 6]
    )
    listed = np.column_stack([np.unique(each, return_inverse=True)[1] for each in columns.T])
    runtime = dict(zip(map(bytes, listed), replay.runtimes / replay.runtimes.min(), strict=True))
    return Problem(
        listed.max(axis=0) + 1, lambda point: runtime[bytes(point)], 0, listed, replay.keys
    )


def _searching(
    subjects: Sequence[Subject], problem_of: Callable[[Subject], Problem]
) -> Iterator[list[object]]:
    rows = []
    for subject in subjects:
        problem, counts = problem_of(subject), []
        for seed in range(_REPEATS):
            ours: list[Searcher] = [
                partial(searchers.guided, subject.model(history, seed)) for history in (False, True)
            ]
            counts.append(
                [
                    _needed(problem, each(problem, np.random.default_rng(seed)))
                    for each in (*ours, *_PEERS)
                ]
            )
        rows.append([geometric_mean(each) for each in zip(*counts, strict=True)])
        yield [subject.name, *rows[-1]]
    yield ["geometric mean", *(geometric_mean(each) for each in zip(*rows, strict=True))]


def _from_the_same_start(subject: Subject) -> Iterator[list[object]]:
    start = subject.model(False).propose(1, short=True)[0]
    for noise, name in product((_NOISE, 0), ("ours", "hill climbing")):
        problem, reached = replace(_fitted(subject), noise=noise), []
        for seed in range(_REPEATS):
            rng = np.random.default_rng(seed)
            points = searchers.guided(subject.model(False, seed), problem, rng)
            points = points if name == "ours" else searchers.hill_climbing(problem, rng, start)
            found = [problem.truth(point) for point in islice(points, _BUDGETS[-1])]
            reached.append([100 * (min(found[:count]) - 1) for count in _BUDGETS])
        yield [f"{noise:.1%}", name, *np.mean(reached, axis=0).tolist()]


def _needed(problem: Problem, points: Iterator[Ints]) -> int:
    counted = enumerate(islice(points, _GIVE_UP), start=1)
    return next((count for count, point in counted if problem.truth(point) <= _WITHIN), _GIVE_UP)
