"""Reading submissions and run folders as score tables, with one column per input."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.ensemble.blend_fitting import HeldOutGraph
from pipeline.ensemble.score_table import BLEND, SCORES, ScoreTable
from pipeline.formats.checking import checked
from pipeline.formats.job import RESULT_OF
from pipeline.formats.parquet import scan_table
from pipeline.formats.submission import kind_of, read_submission
from pipeline.graph.collections import TEST_FILE, collection_in
from pipeline.graph.metrics import TILE_TOP
from pipeline.support.arrays import Ints, fixed_sample
from pipeline.support.errors import InputError, bulleted
from pipeline.support.files import read_json
from pipeline.support.progress import log, some

ByInput = dict[int, pl.DataFrame]  # one graph's rows of `scores.parquet`, by the input's place

_HELD_OUT = pl.col("fold").is_not_null()


def tables_of_submissions(inputs: Sequence[Path], split: str) -> dict[str, ScoreTable]:
    """A config's score is its place in the row. What a row omits is last, or just after a top 5."""
    file = "submission.csv" if split == "test" else "valid.csv"
    rows = defaultdict[str, dict[int, Ints]](dict)
    for place, path in enumerate(inputs):
        submission = read_submission(_result_in(path, file))
        valid = checked(str(submission.path), submission.rows, None)
        for note in valid.notes:
            log.info("note: %s", note)
        for name, ranking in valid.rankings.items():
            rows[name][place] = ranking
    _compare_lengths(inputs, {name: rows[name] for name in rows if kind_of(name) == "layout"})
    tables = {}
    for name, rankings in rows.items():
        configs, scores = np.unique(np.concatenate(list(rankings.values()))), {}
        for place, ranking in rankings.items():
            omitted = TILE_TOP if kind_of(name) == "tile" else len(configs) - 1
            scores[str(place)] = np.full(len(configs), omitted)
            scores[str(place)][configs.searchsorted(ranking)] = np.arange(len(ranking))
        tables[name] = ScoreTable(scores, np.arange(len(configs)), configs * np.nan, configs)
    return tables


def _compare_lengths(inputs: Sequence[Path], rows: Mapping[str, Mapping[int, Ints]]) -> None:
    """Kaggle's own sample lists 1,000 of 1,001 configs, so a row may lack the last."""
    short, problems = list[str](), list[str]()
    for name, rankings in rows.items():
        lengths = ", ".join(f"{len(row)} in {inputs[place]}" for place, row in rankings.items())
        if gap := np.ptp([len(row) for row in rankings.values()]):
            (short if gap == 1 else problems).append(f"{name} ({lengths})")
    if problems:
        raise InputError(bulleted("The files disagree on the number of configs:", problems))
    if short:
        log.warning("a row omits the last config, which counts as its slowest: %s", some(short))


def tables_of_scores(inputs: Sequence[Path], split: str) -> dict[str, ScoreTable]:
    """Rows without a split count too, since `rank` writes some."""
    graphs, wanted = defaultdict[str, ByInput](dict), pl.col("split").fill_null(split) == split
    for place, path in enumerate(_result_in(each, SCORES) for each in inputs):
        if not (found := dict(_graphs_in(path, wanted & ~_HELD_OUT))):
            raise InputError(f"{path} has no {split} rows")
        for name, rows in found.items():
            is_whole = np.array_equal(rows["config"].to_numpy(), np.arange(len(rows)))
            if not is_whole or not np.isfinite(rows[BLEND].to_numpy()).all():
                raise InputError(f"{path}: {name} does not have one finite score for each config")
            graphs[name][place] = rows
    for name, by_input in graphs.items():
        if len(set(map(len, by_input.values()))) > 1:
            listed = ", ".join(f"{len(rows)} in {inputs[i]}" for i, rows in by_input.items())
            raise InputError(f"the files disagree on the number of configs of {name}: {listed}")
    return {name: _table(by_input) for name, by_input in graphs.items()}


def held_out_graphs(runs: Sequence[Path]) -> list[HeldOutGraph]:
    """Per collection, those that every run scored out of fold, or else the valid graphs."""
    out_of_fold, valid = defaultdict[str, ByInput](dict), defaultdict[str, ByInput](dict)
    having = defaultdict[str | None, set[int]](set)  # by collection: the runs that have any
    is_measured = pl.col("config").is_not_null() & pl.col("runtime").is_not_nan().any().over("id")
    is_usable = is_measured & (pl.col("seed") == pl.col("seed").min()).fill_null(True)
    for place, run in enumerate(runs):
        for graphs, chosen in zip((out_of_fold, valid), _trusted_rows(run), strict=True):
            for name, rows in _graphs_in(run / SCORES, chosen & is_usable):
                graphs[name][place] = rows
                having[collection_in(name)].add(place)
        if not any(place in places for places in having.values()):
            raise InputError(
                f"{run} has no scores of labelled graphs that it never trained on, so nothing can "
                "choose its weight. Run it again with train.out_of_fold=true."
            )
    found: list[HeldOutGraph] = []
    for collection in filter(None, having):
        of_both = (_shared(each, collection, having[collection]) for each in (out_of_fold, valid))
        found += next(filter(None, of_both), [])
    if not found:
        raise InputError(
            "the runs share no labelled graph that none of them trained on. Run them on the same "
            "data with train.out_of_fold=true."
        )
    return found


def _trusted_rows(run: Path) -> tuple[pl.Expr, pl.Expr]:
    """Which of its rows are out of fold, and which are of valid graphs that it never saw."""
    results = [run / RESULT_OF[command] for command in ("run", "cv")]
    if not (run / SCORES).is_file() or not (path := next(filter(Path.is_file, results), None)):
        raise InputError(f"--fit needs the folders of runs, with {SCORES}; {run} is not one")
    metrics = read_json(path)
    if metrics.get("seen_by_init"):
        raise InputError(f"{run} began from a bundle that had trained on graphs that it scores")
    is_unseen = not metrics.get("trained_on_valid")
    return _HELD_OUT, (pl.col("split") == "valid") & ~_HELD_OUT & is_unseen


def _shared(graphs: Mapping[str, ByInput], collection: str, runs: set[int]) -> list[HeldOutGraph]:
    """A layout graph is judged on as many configs as a test file has."""
    found = []
    for name, by_input in graphs.items():
        if collection_in(name) == collection and by_input.keys() == runs:
            configs = reduce(np.intersect1d, (r["config"].to_numpy() for r in by_input.values()))
            if kind_of(name) == "layout":
                configs = configs[fixed_sample(len(configs), TEST_FILE)]
            kept = {i: rows.filter(pl.col("config").is_in(configs)) for i, rows in by_input.items()}
            if not np.isnan((table := _table(kept)).runtime).all():
                found.append(HeldOutGraph(collection, name, table))
    return found


def _graphs_in(path: Path, wanted: pl.Expr) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each graph's rows, in the order of its configs."""
    try:
        rows = scan_table(path)
        if "fold" not in rows.collect_schema():  # an older table, whose train rows were held out
            fold = pl.when(pl.col("split") == "train").then(0)
            rows = rows.with_columns(fold=fold, familiarity=0.0)
        columns = "id", "config", "runtime", "familiarity", BLEND
        table = rows.filter(wanted).select(columns).collect()
    except (pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is no {SCORES}, which blending by score needs: {cause}") from None
    for (name,), own in table.partition_by("id", as_dict=True).items():
        yield str(name), own.sort("config")


def _table(by_input: ByInput) -> ScoreTable:
    first = next(iter(by_input.values()))
    return ScoreTable(
        {str(place): rows[BLEND].to_numpy() for place, rows in by_input.items()},
        np.arange(len(first)),
        first["runtime"].to_numpy(),
        first["config"].to_numpy(),
        max(rows["familiarity"][0] or 0 for rows in by_input.values()) if len(first) else 0,
    )


def _result_in(path: Path, name: str) -> Path:
    """`path`, or that file in it if it is a run's folder."""
    if path.is_dir() and not (path / name).is_file():
        raise InputError(f"{path} has no {name}; name the `out` folder of a run that wrote one")
    return path / name if path.is_dir() else path
