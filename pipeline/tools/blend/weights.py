"""The inputs' weights, as `--weights` gives them or `--fit` chooses them, and their rankings."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from pydantic import NonNegativeFloat

from pipeline.ensemble.blend import Blend, Scale, Weights, rescale_scores, weighted_mean
from pipeline.ensemble.blend_fitting import HeldOutGraph, fit_blend, group_by_case, select_weights
from pipeline.ensemble.score_table import SCORES, ScoreTable
from pipeline.formats.submission import cut_to_submission, kind_of
from pipeline.graph.collections import COLLECTIONS, collection_in
from pipeline.graph.metrics import submitted_ranking
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError
from pipeline.support.files import read_json
from pipeline.support.progress import join_first_few, log, print_table
from pipeline.support.settings import parse, settings
from pipeline.tools.blend.inputs import read_held_out_graphs, read_score_tables, read_submissions

_FOLDS = 5
_HEADER = ("collection", "graphs", "weights", "best run", "equal", "fitted", "gain")


@settings
class RunWeights:
    """What `--fit` writes and `--weights` reads. Each list has one weight per input."""

    runs: list[str]
    by: Scale
    weights: dict[str, list[NonNegativeFloat]]  # by collection, for new architectures
    weights_if_familiar: dict[str, list[NonNegativeFloat]]

    def of_graph(self, graph_id: str, table: ScoreTable) -> Weights:
        def name_by_place(lists: Mapping[str, list[float]]) -> dict[str, Weights]:
            return {
                name: {str(place): weight for place, weight in enumerate(lists[name])}
                for name in COLLECTIONS
                if COLLECTIONS[name].kind == kind_of(graph_id)
            }

        blend = Blend(name_by_place(self.weights), name_by_place(self.weights_if_familiar))
        return blend.weights_of(table, collection_in(graph_id))


def parse_weights(words: Sequence[str] | None, inputs: int, by: Scale) -> RunWeights:
    """Read `--weights`: nothing for equal ones, one number per input, or a file of `--fit`."""
    try:
        numbers = list(map(float, words)) if words else [1.0] * inputs
    except ValueError:
        if not words or len(words) > 1:
            raise InputError("--weights takes numbers, or one file that --fit wrote") from None
        return _read_weights(Path(words[0]).expanduser(), inputs)
    if len(numbers) != inputs or not all(0 <= weight < np.inf for weight in numbers):
        raise InputError(f"--weights needs {inputs} numbers from 0 up, one per file")
    if not any(numbers):
        raise InputError("--weights cannot all be 0")
    weights = {name: [number / max(numbers) for number in numbers] for name in COLLECTIONS}
    return RunWeights(runs=[], by=by, weights=weights, weights_if_familiar=weights)


def _read_weights(path: Path, inputs: int) -> RunWeights:
    try:
        stored = parse(RunWeights, read_json(path))
    except (OSError, ValueError, TypeError, InputError) as error:
        raise InputError(f"--weights {path} is no number, and no file of --fit: {error}") from None
    for lists in (stored.weights, stored.weights_if_familiar):
        if any(len(lists.get(name, ())) != inputs for name in COLLECTIONS):
            raise InputError(
                f"{path} needs {inputs} weights for every collection, one per input; "
                f"it was fitted for {join_first_few(stored.runs)}"
            )
    return stored


def _order_as_fitted(inputs: Sequence[Path], runs: Sequence[str]) -> list[Path]:
    """Put each input in the place of the fitted run that it is, or whose name it has.

    The other inputs fill the remaining places in their order. A file stands for its folder too.
    """
    fitted = [Path(run).resolve() for run in runs[: len(inputs)]]
    placed: dict[int, Path] = {}
    remaining = list(inputs)
    for key in (str, os.path.basename):  # first by the whole path
        fitted_keys = [key(run) for run in fitted]
        for path in list(remaining):
            folder = path if path.is_dir() else path.parent
            places = [i for i, name in enumerate(fitted_keys) if name == key(folder.resolve())]
            if len(places) == 1 and places[0] not in placed:
                placed[places[0]] = path
                remaining.remove(path)
    return [placed.get(place) or remaining.pop(0) for place in range(len(inputs))]


def fit_weights(runs: Sequence[Path], by: Scale) -> RunWeights:
    """Choose the weights as a run does for its own models, and print what they gain."""
    graphs = read_held_out_graphs(runs)
    places = [str(place) for place in range(len(runs))]
    blend = fit_blend(graphs, places, list(COLLECTIONS), by)
    rows = []
    for (collection, is_familiar), case in sorted(group_by_case(graphs).items()):
        label = f"{collection} (familiar)" if is_familiar else collection
        weights = blend.weights_of(case[0].table, collection)
        listed = " ".join(f"{weights.get(place, 0):.2f}" for place in places)
        rows.append([label, str(len(case)), listed, *_cross_validate(case, by)])
    print("Each score is on graphs that chose neither the weights nor the best run.")
    print_table(_HEADER, rows)
    print("Any other collection is ranked by the first run alone.")
    return RunWeights(
        runs=[str(run.resolve()) for run in runs],
        by=by,
        weights={name: list(w.values()) for name, w in blend.weights.items()},
        weights_if_familiar={n: list(w.values()) for n, w in blend.weights_if_familiar.items()},
    )


def _cross_validate(graphs: Sequence[HeldOutGraph], by: Scale) -> list[str]:
    """Return the scores of the best run, of equal weights and of fitted ones; and the gain."""
    folds = min(_FOLDS, len(graphs))
    if folds < 2:
        return ["-"] * 4
    runs = list(graphs[0].table.scores)

    def score(graph: HeldOutGraph, weights: Weights) -> float:
        return graph.score(weighted_mean(rescale_scores(graph.table, runs, by), weights))

    scores = []  # per graph: by the best run, by equal weights, and by fitted ones
    for fold in range(folds):
        training = [graph for i, graph in enumerate(graphs) if i % folds != fold]
        by_run = {run: fmean(score(graph, {run: 1}) for graph in training) for run in runs}
        best_run = max(runs, key=by_run.__getitem__)
        variants = [{best_run: 1.0}, dict.fromkeys(runs, 1.0), select_weights(training, runs, by)]
        for graph in graphs[fold::folds]:
            scores.append([score(graph, weights) for weights in variants])
    best, equal, fitted = np.mean(scores, axis=0)
    return [f"{best:.4f}", f"{equal:.4f}", f"{fitted:.4f}", f"{fitted - best:+.4f}"]


def merge_rankings(inputs: Sequence[Path], weights: RunWeights, split: str) -> dict[str, Ints]:
    """Weights that were fitted on runs' scores apply to those, if the inputs have scores.

    An input without weight still decides a graph that the others lack. Earlier inputs break ties.
    """
    inputs = _order_as_fitted(inputs, weights.runs)
    for path, run in zip(inputs, weights.runs, strict=False):
        log.info("%s gets the weights of %s", path, run)
    has_scores = all((path / SCORES).is_file() for path in inputs)
    uses_scores = weights.by == "score" or (bool(weights.runs) and has_scores)
    tables = read_score_tables(inputs, split) if uses_scores else read_submissions(inputs, split)
    rankings = {}
    for name, table in tables.items():
        present = list(table.scores)
        weighted = {p: w for p, w in weights.of_graph(name, table).items() if p in present}
        scores = rescale_scores(table, present, weights.by) if uses_scores else table.scores
        mean = weighted_mean(scores, weighted or {present[0]: 1})
        sort_keys = np.column_stack([mean, *table.scores.values()])
        _, place = np.unique(sort_keys, axis=0, return_inverse=True)
        order = submitted_ranking(kind_of(name), place[table.number], table.number, seed=0)
        rankings[name] = cut_to_submission(kind_of(name), table.config[order])
    return rankings
