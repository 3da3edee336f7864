"""Reading submissions and run folders as score tables, with one column per input."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipeline.ensemble.blend_fitting import HeldOutGraph
from pipeline.ensemble.score_table import BLEND, FIRST_MODEL, SCORES, ScoreTable
from pipeline.formats.checking import check_rows
from pipeline.formats.job import RESULT_OF, read_job
from pipeline.formats.parquet import scan_table
from pipeline.formats.submission import kind_of, read_submission
from pipeline.graph.collections import TEST_FILE, collection_in
from pipeline.graph.metrics import TILE_TOP
from pipeline.support.arrays import Ints, distinct_rows, fixed_sample
from pipeline.support.errors import InputError, format_bullets
from pipeline.support.files import read_json
from pipeline.support.progress import join_first_few, log

ByInput = dict[int, pl.DataFrame]  # one graph's rows of `scores.parquet`, by the input's place

_IS_HELD_OUT = pl.col("fold").is_not_null()
_FIRST_MODEL_IF_THERE = pl.selectors.by_name(FIRST_MODEL, require_all=False)


def read_submissions(inputs: Sequence[Path], split: str) -> dict[str, ScoreTable]:
    """A config's score is its place in the row. What a row omits is last, or just after a top 5."""
    file_name = "submission.csv" if split == "test" else "valid.csv"
    graphs = defaultdict[str, dict[int, Ints]](dict)
    for place, path in enumerate(inputs):
        submission = read_submission(_find_result(path, file_name))
        valid = check_rows(str(submission.path), submission.rows, None)
        for note in valid.notes:
            log.info("note: %s", note)
        for name, ranking in valid.rankings.items():
            graphs[name][place] = ranking
    _compare_lengths(inputs, {name: graphs[name] for name in graphs if kind_of(name) == "layout"})

    tables = {}
    for name, rankings in graphs.items():
        configs = np.unique(np.concatenate(list(rankings.values())))
        omitted = TILE_TOP if kind_of(name) == "tile" else len(configs) - 1
        scores = {}
        for place, ranking in rankings.items():
            scores[str(place)] = np.full(len(configs), omitted)
            scores[str(place)][configs.searchsorted(ranking)] = np.arange(len(ranking))
        runtime = np.full(len(configs), np.nan)
        tables[name] = ScoreTable(scores, np.arange(len(configs)), runtime, configs)
    return tables


def _compare_lengths(inputs: Sequence[Path], graphs: Mapping[str, Mapping[int, Ints]]) -> None:
    """Kaggle's own sample lists 1,000 of 1,001 configs, so a row may lack the last."""
    one_short = []
    problems = []
    for name, rankings in graphs.items():
        lengths = ", ".join(f"{len(row)} in {inputs[place]}" for place, row in rankings.items())
        gap = np.ptp([len(row) for row in rankings.values()])
        if gap == 1:
            one_short.append(f"{name} ({lengths})")
        elif gap:
            problems.append(f"{name} ({lengths})")
    if problems:
        raise InputError(format_bullets("The files disagree on the number of configs:", problems))
    if one_short:
        log.warning(
            "a row omits the last config, which counts as its slowest: %s",
            join_first_few(one_short),
        )


def read_score_tables(inputs: Sequence[Path], split: str) -> dict[str, ScoreTable]:
    """Rows without a split count too, since `rank` writes some."""
    is_wanted = (pl.col("split").fill_null(split) == split) & ~_IS_HELD_OUT
    graphs = defaultdict[str, ByInput](dict)
    for place, given in enumerate(inputs):
        path = _find_result(given, SCORES)
        rows_by_graph = _read_rows(path, is_wanted)
        if not rows_by_graph:
            raise InputError(f"{path} has no {split} rows")
        for name, rows in rows_by_graph.items():
            is_whole = np.array_equal(rows["config"].to_numpy(), np.arange(len(rows)))
            if not is_whole or not np.isfinite(rows[BLEND].to_numpy()).all():
                raise InputError(f"{path}: {name} does not have one finite score for each config")
            graphs[name][place] = rows
    for name, by_input in graphs.items():
        if len(set(map(len, by_input.values()))) > 1:
            listed = ", ".join(f"{len(rows)} in {inputs[i]}" for i, rows in by_input.items())
            raise InputError(f"the files disagree on the number of configs of {name}: {listed}")
    return {name: _to_table(by_input) for name, by_input in graphs.items()}


def read_held_out_graphs(runs: Sequence[Path]) -> list[HeldOutGraph]:
    """Per collection, take the graphs that every run scored out of fold, or else the valid ones."""
    is_measured = pl.col("config").is_not_null() & pl.col("runtime").is_not_nan().any().over("id")
    is_first_seed = (pl.col("seed") == pl.col("seed").min()).fill_null(True)
    out_of_fold = defaultdict[str, ByInput](dict)
    valid = defaultdict[str, ByInput](dict)
    runs_by_collection = defaultdict[str | None, set[int]](set)
    for place, run in enumerate(runs):
        is_out_of_fold, is_unseen_valid = _select_unseen_rows(run)
        for graphs, is_wanted in [(out_of_fold, is_out_of_fold), (valid, is_unseen_valid)]:
            rows_by_graph = _read_rows(run / SCORES, is_wanted & is_measured & is_first_seed)
            for name, rows in rows_by_graph.items():
                graphs[name][place] = rows
                runs_by_collection[collection_in(name)].add(place)
        if not any(place in places for places in runs_by_collection.values()):
            raise InputError(
                f"{run} has no scores of labelled graphs that it never trained on, so nothing can "
                "choose its weight. Run it again with train.out_of_fold=true."
            )
    held_out: list[HeldOutGraph] = []
    for collection, places in runs_by_collection.items():
        if collection:
            shared = _select_shared(out_of_fold, collection, places)
            held_out += shared or _select_shared(valid, collection, places)
    if not held_out:
        raise InputError(
            "the runs share no labelled graph that none of them trained on. Run them on the same "
            "data with train.out_of_fold=true."
        )
    return held_out


def _select_unseen_rows(run: Path) -> tuple[pl.Expr, pl.Expr]:
    """Select the run's out-of-fold rows and its valid rows, where it never trained on those."""
    paths = [run / RESULT_OF[command] for command in ("run", "cv")]
    results = [path for path in paths if path.is_file()]
    if not (results and (run / SCORES).is_file()):
        raise InputError(f"--fit needs the folders of runs, with {SCORES}; {run} is not one")
    metrics = read_json(results[0])
    if metrics.get("seen_by_init"):
        raise InputError(f"{run} began from a bundle that had trained on graphs that it scores")
    is_out_of_fold = _IS_HELD_OUT
    if _may_have_held_out_seen_graphs(run, metrics):
        is_out_of_fold = pl.lit(False)
    if metrics.get("trained_on_valid"):
        return is_out_of_fold, pl.lit(False)
    has_twin = pl.col("id").is_in(list(metrics.get("twins", ())))
    return is_out_of_fold, (pl.col("split") == "valid") & ~_IS_HELD_OUT & ~has_twin


def _may_have_held_out_seen_graphs(run: Path, metrics: Mapping[str, Any]) -> bool:
    """The folds of a `run` without the key `never_held_out` did not avoid the graphs of `init`."""
    if "never_held_out" in metrics or not (run / RESULT_OF["run"]).is_file():
        return False
    return read_job(run).settings.get("init") not in (None, "prior")


def _select_shared(
    graphs: Mapping[str, ByInput], collection: str, places: set[int]
) -> list[HeldOutGraph]:
    """Return the collection's graphs that all those runs scored, on the configs that they share."""
    shared = []
    for name, by_input in graphs.items():
        if collection_in(name) != collection or by_input.keys() != places:
            continue
        configs = reduce(np.intersect1d, (rows["config"].to_numpy() for rows in by_input.values()))
        if kind_of(name) == "layout":  # as many as a test file has
            configs = configs[fixed_sample(len(configs), TEST_FILE)]
        is_shared = pl.col("config").is_in(configs)
        table = _to_table({place: rows.filter(is_shared) for place, rows in by_input.items()})
        if not np.isnan(table.runtime).all():
            shared.append(HeldOutGraph(collection, name, table))
    return shared


def _read_rows(path: Path, is_wanted: pl.Expr) -> dict[str, pl.DataFrame]:
    """Return each graph's wanted rows, in the order of its configs."""
    try:
        rows = scan_table(path)
        if "fold" not in rows.collect_schema():  # an older table, whose train rows were held out
            fold = pl.when(pl.col("split") == "train").then(0)
            rows = rows.with_columns(fold=fold, familiarity=0.0)
        columns = ["id", "config", "runtime", "familiarity", BLEND, _FIRST_MODEL_IF_THERE]
        table = rows.filter(is_wanted).select(columns).collect()
    except (pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is no {SCORES}, which blending by score needs: {cause}") from None
    by_graph = table.partition_by("id", as_dict=True)
    return {str(name): graph_rows.sort("config") for (name,), graph_rows in by_graph.items()}


def _to_table(by_input: ByInput) -> ScoreTable:
    first = next(iter(by_input.values()))
    familiarity = 0
    if len(first):
        familiarity = max(rows["familiarity"][0] or 0 for rows in by_input.values())
    # The tables do not say which rows are copies, but those have equal scores in every input.
    all_scores = [rows.select(BLEND, _FIRST_MODEL_IF_THERE) for rows in by_input.values()]
    one_of_each, number = distinct_rows(np.hstack([scores.to_numpy() for scores in all_scores]))
    return ScoreTable(
        scores={str(i): rows[BLEND].to_numpy()[one_of_each] for i, rows in by_input.items()},
        number=number,
        runtime=first["runtime"].to_numpy(),
        config=first["config"].to_numpy(),
        familiarity=familiarity,
    )


def _find_result(path: Path, name: str) -> Path:
    """Return `path`, or the file of that name in it if it is a run's folder."""
    if not path.is_dir():
        return path
    if not (path / name).is_file():
        raise InputError(f"{path} has no {name}; name the `out` folder of a run that wrote one")
    return path / name
