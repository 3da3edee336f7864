"""`blend --fit`: per collection, weights for several runs from their valid rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from pipeline.formats.score_table import SCORES, read_blend, read_runtimes
from pipeline.formats.submission import kind_of, submitted
from pipeline.graph.collections import COLLECTIONS, TEST_FILE, collection_in
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import ranking_of
from pipeline.rerank.blend import BlendFitter, Ranked, Weights
from pipeline.rerank.features import standardised
from pipeline.support.arrays import Floats, Ints, fixed_sample, weighted_rank
from pipeline.support.errors import InputError
from pipeline.support.files import read_json
from pipeline.support.progress import print_table

_FOLDS = 5
_HEADER = ("collection", "valid graphs", "weights", "best run", "equal", "fitted", "gain")

Parts = dict[str, dict[str, Floats]]  # by graph and run


def fitted_blend(runs: Sequence[Path], split: str, by: str) -> dict[str, Ints]:
    """The rankings of `split`. It prints the weights, and what they gain by cross-validation."""
    for run in runs:
        _require_unseen_valid(run)
    valid, wanted = (_parts(runs, each, by) for each in ("valid", split))
    runtimes = {k: v for run in runs for k, v in read_runtimes(run / SCORES, "valid").items()}
    rankings, rows = {}, []
    for collection in dict.fromkeys(map(collection_in, wanted)):
        own = {name: parts for name, parts in wanted.items() if collection_in(name) == collection}
        having = {run for parts in own.values() for run in parts}
        weights = {run: 1 / len(having) for run in sorted(having, key=int)}
        graphs = [
            _ranked(kind_of(name), parts, runtimes[name])
            for name, parts in valid.items()
            if collection_in(name) == collection and having <= parts.keys()
        ]
        scores = ["-"] * 4
        if graphs:
            kind = COLLECTIONS[collection or ""].kind
            if len(graphs) > 1:
                best, equal, fitted = _cross_validated(kind, graphs, weights)
                scores = [f"{best:.4f}", f"{equal:.4f}", f"{fitted:.4f}", f"{fitted - best:+.4f}"]
            weights = BlendFitter(kind, graphs, 0).climb(weights)
        listed = " ".join(f"{weights.get(str(i), 0):.2f}" for i in range(len(runs)))
        rows.append([str(collection), str(len(graphs)), listed, *scores])
        for name, parts in own.items():
            # A run without weight still decides a graph that the others lack.
            mixed = np.sum([(weights[run] + 1e-9) * each for run, each in parts.items()], axis=0)
            rankings[name] = submitted(kind_of(name), ranking_of(mixed, 0))
    print("Each score is on valid graphs that chose neither the weights nor the best run.")
    print_table(_HEADER, rows)
    return rankings


def _require_unseen_valid(run: Path) -> None:
    if not all((run / name).is_file() for name in (SCORES, "metrics.json")):
        raise InputError(f"--fit needs the folders of runs, with {SCORES}; {run} is not one")
    metrics = read_json(run / "metrics.json")
    if metrics.get("trained_on_valid") or metrics.get("seen_by_init"):
        raise InputError(
            f"{run} trained on valid graphs, so they cannot choose its weight. Fit on runs with "
            "train.include_valid=false, and give those weights to --weights."
        )


def _parts(runs: Sequence[Path], split: str, by: str) -> Parts:
    found: Parts = {}
    for number, run in enumerate(runs):
        for name, scores in read_blend(run / SCORES, split).items():
            if any(len(other) != len(scores) for other in found.setdefault(name, {}).values()):
                raise InputError(f"the runs disagree on the number of configs of {name}")
            alike = weighted_rank if by == "rank" else standardised
            found[name][str(number)] = alike(scores, np.ones(len(scores), int))
    return found


def _ranked(kind: Kind, parts: Mapping[str, Floats], runtime: Floats) -> Ranked:
    """A layout graph is judged on as many configs as a test file has."""
    rows = fixed_sample(len(runtime), TEST_FILE if kind == "layout" else len(runtime))
    sampled = {run: scores[rows] for run, scores in parts.items()}
    return Ranked(sampled, runtime[rows], np.arange(len(rows)))


def _cross_validated(kind: Kind, graphs: Sequence[Ranked], equal: Weights) -> list[float]:
    """The scores of the best single run, of equal weights, and of fitted ones."""
    folds, scores = min(_FOLDS, len(graphs)), []
    for fold in range(folds):
        others = BlendFitter(kind, [g for i, g in enumerate(graphs) if i % folds != fold], 0)
        tried = max(({run: 1.0} for run in equal), key=others.score), equal, others.climb(equal)
        scores += [[BlendFitter(kind, [g], 0).score(w) for w in tried] for g in graphs[fold::folds]]
    return list(map(fmean, zip(*scores, strict=True)))
