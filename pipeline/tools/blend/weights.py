"""The inputs' weights, as `--weights` gives them or `--fit` chooses them, and their rankings."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from pydantic import NonNegativeFloat

from pipeline.ensemble.blend import Blend, Scale, Weights, comparable, weighted_mean
from pipeline.ensemble.blend_fitting import Blender, Case, HeldOutGraph, by_case
from pipeline.ensemble.score_table import SCORES, ScoreTable
from pipeline.formats.submission import kind_of, submitted
from pipeline.graph.collections import COLLECTIONS, collection_in
from pipeline.graph.metrics import ranking_of
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError
from pipeline.support.files import read_json
from pipeline.support.progress import print_table, some
from pipeline.support.settings import parse, settings
from pipeline.tools.blend.inputs import held_out_graphs, tables_of_scores, tables_of_submissions

_FOLDS = 5
_HEADER = ("collection", "graphs", "weights", "best run", "equal", "fitted", "gain")


@settings
class RunWeights:
    """What `--fit` writes and `--weights` reads. Each list has one weight per input."""

    runs: list[str]
    by: Scale
    weights: dict[str, list[NonNegativeFloat]]  # by collection, for new architectures
    weights_if_familiar: dict[str, list[NonNegativeFloat]]

    def of(self, name: str, table: ScoreTable) -> Weights:
        kin = [each for each in COLLECTIONS if each.startswith(kind_of(name))]
        new, familiar = (
            {each: {str(i): weight for i, weight in enumerate(by_name[each])} for each in kin}
            for by_name in (self.weights, self.weights_if_familiar)
        )
        return Blend(new, familiar, [], None).weights_of(table, collection_in(name))


def given_weights(words: Sequence[str] | None, inputs: int, by: Scale) -> RunWeights:
    """From `--weights`: nothing for equal ones, one number per input, or a file of `--fit`."""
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
    alike = {name: [weight / max(numbers) for weight in numbers] for name in COLLECTIONS}
    return RunWeights(runs=[], by=by, weights=alike, weights_if_familiar=alike)


def _read_weights(path: Path, inputs: int) -> RunWeights:
    try:
        found = parse(RunWeights, read_json(path))
    except (OSError, ValueError, TypeError, InputError) as error:
        raise InputError(f"--weights {path} is no number, and no file of --fit: {error}") from None
    for by_name in (found.weights, found.weights_if_familiar):
        if [len(by_name.get(name, ())) for name in COLLECTIONS] != [inputs] * len(COLLECTIONS):
            raise InputError(
                f"{path} needs {inputs} weights for every collection, one per input; "
                f"it was fitted for {some(found.runs)}"
            )
    return found


def fitted_weights(runs: Sequence[Path], by: Scale) -> RunWeights:
    """By the blender that a run uses for its own models. It prints what they gain."""
    graphs, places = held_out_graphs(runs), list(map(str, range(len(runs))))
    blender = Blender(places, scale=by)
    fitted = blender.fit(graphs)
    listed = {case: [float(each.get(p, 0)) for p in places] for case, each in fitted.items()}
    rows = [
        [
            case.collection + " (familiar)" * case.familiar,
            str(len(alike)),
            " ".join(f"{weight:.2f}" for weight in listed[case]),
            *_cross_validated(blender, alike),
        ]
        for case, alike in sorted(by_case(graphs).items())
    ]
    print("Each score is on graphs that chose neither the weights nor the best run.")
    print_table(_HEADER, rows)
    print("Any other collection follows the nearest of these.")
    new, familiar = ({n: listed[Case(n, known)] for n in COLLECTIONS} for known in (False, True))
    return RunWeights(runs=list(map(str, runs)), by=by, weights=new, weights_if_familiar=familiar)


def _cross_validated(blender: Blender, graphs: Sequence[HeldOutGraph]) -> list[str]:
    """The scores of the best single run, of equal weights and of fitted ones; and the gain."""
    if (folds := min(_FOLDS, len(graphs))) < 2:
        return ["-"] * 4
    runs, scores = list(graphs[0].table.scores), list[tuple[float, ...]]()
    for fold in range(folds):
        others = [graph for i, graph in enumerate(graphs) if i % folds != fold]
        alone = max(({run: 1.0} for run in runs), key=blender.judge(others, runs).score)
        tried = alone, dict.fromkeys(runs, 1 / len(runs)), blender.fit_case(others)
        scores += zip(*map(blender.judge(graphs[fold::folds], runs).scores, tried), strict=True)
    best, equal, fitted = map(fmean, zip(*scores, strict=True))
    return [f"{best:.4f}", f"{equal:.4f}", f"{fitted:.4f}", f"{fitted - best:+.4f}"]


def merged(inputs: Sequence[Path], weights: RunWeights, split: str) -> dict[str, Ints]:
    """Weights that were fitted on runs' scores apply to those, if the inputs have scores.

    An input without weight still decides a graph that the others lack. Earlier inputs break ties.
    """
    has_scores = all((path / SCORES).is_file() for path in inputs)
    from_scores = weights.by == "score" or (bool(weights.runs) and has_scores)
    tables = (tables_of_scores if from_scores else tables_of_submissions)(inputs, split)
    rankings = {}
    for name, table in tables.items():
        having = list(table.scores)
        own = {place: each for place, each in weights.of(name, table).items() if place in having}
        alike = comparable(table, having, table.number, weights.by) if from_scores else table.scores
        keys = [*map(table.by_row, having[::-1]), weighted_mean(alike, own or {having[0]: 1})]
        shuffle = ranking_of(np.zeros(len(table.number)), 0)
        order = shuffle[np.lexsort([key[shuffle] for key in keys])]
        rankings[name] = submitted(kind_of(name), table.config[order])
    return rankings
