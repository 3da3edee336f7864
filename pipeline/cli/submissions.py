"""The commands that read submission files: `score`, `check`, `submit` and `blend`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from pipeline.data.dataset import KAGGLE_ROWS, open_dataset, parse_collections
from pipeline.data.input_warnings import find_runtime_warnings, log_input_warnings
from pipeline.data.tree import GraphFile, require_plain_name
from pipeline.formats.checking import check_rows
from pipeline.formats.job import REPRODUCTION, RESULT_OF
from pipeline.formats.npz import read_runtime
from pipeline.formats.submission import Row, read_submission, write_submission
from pipeline.graph.collections import collection_in
from pipeline.graph.metrics import competition_score, graph_score
from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import InputError, format_bullets
from pipeline.support.files import is_stream, read_json, sha256_of, write_json
from pipeline.support.outputs import choose_backup, protect_user_files
from pipeline.support.progress import join_first_few, log, print_table


def score(
    submission: Path,
    data: Path | None,
    split: str,
    collections: Sequence[str] | None,
    as_json: bool,
) -> None:
    dataset = open_dataset(data)
    rows = read_submission(submission).rows
    chosen = parse_collections(collections)
    files = dataset.select(chosen, [split])
    if not files:
        raise InputError(f"{dataset.root} has no {split} files")
    runtimes = _read_runtimes(files)
    unlabelled = [graph_id for graph_id, runtime in runtimes.items() if np.isnan(runtime).all()]
    if unlabelled:
        raise InputError(
            f"these {split} files are unlabelled (no runtimes), so they cannot be scored: "
            f"{join_first_few(unlabelled)}. Only Kaggle can score the test split."
        )
    if chosen:  # a row of no known collection stays, so that it is reported
        rows = [row for row in rows if collection_in(row.id) in (*chosen, None)]
    try:
        rankings = _check_rows_against_data(submission, rows, runtimes)
    except InputError as error:
        hint = f"\nThis is against the {split} split; --split and --collections choose other files."
        raise InputError(f"{error}{hint}") from None
    log_input_warnings({str(file.path): find_runtime_warnings(runtimes[file.id]) for file in files})

    by_graph = {
        file.id: graph_score(file.kind, rankings[file.id], runtimes[file.id]) for file in files
    }
    mean, by_collection = competition_score((file.collection, by_graph[file.id]) for file in files)
    if dataset.simulated:
        log.warning("this data is SIMULATED")
    if as_json:
        result = {"score": mean, "collections": by_collection, "graphs": by_graph}
        print(json.dumps(result, indent=2))
    else:
        scores = [*by_collection.items(), ("mean", mean)]
        print_table(["collection", "score"], [[name, f"{value:.4f}"] for name, value in scores])


def check(submission: Path, data: Path | None) -> None:
    for caveat in _check_submission(submission, data):
        log.warning("%s", caveat)
    print(f"{submission} has a valid row for every test file")


def submit(submission: Path, data: Path | None, message: str) -> None:
    from pipeline.data.kaggle import PAGE, upload, wait_for_scores
    from pipeline.report.quoted import LEADERBOARD

    if caveats := _check_submission(submission, data):
        raise InputError(format_bullets(f"{submission} was not uploaded:", caveats))
    reference = upload(submission, message)
    kaggle_scores = wait_for_scores(reference) if reference else None
    if not kaggle_scores:
        log.warning("Kaggle has not given its scores; see %s/submissions", PAGE)
        return
    public, private = kaggle_scores
    rows = [["this submission", public, private]]
    for name, (quoted_public, quoted_private) in LEADERBOARD.items():
        rows.append([f"{name} (quoted)", str(quoted_public), str(quoted_private)])
    print_table(["leaderboard", "public", "private"], rows)
    _add_to_reproduction(submission, public, private)


def blend(
    submissions: Sequence[Path],
    output: Path,
    weights: Sequence[str] | None,
    by: Literal["rank", "score"],
    split: str,
    fit: bool,
) -> None:
    # This imports polars, which is slow.
    from pipeline.tools.blend.weights import fit_weights, merge_rankings, parse_weights

    backup_in = cache(choose_backup)
    if fit:
        blend_weights = fit_weights(submissions, by)
        weights_file = _weights_file_beside(output)
        with protect_user_files("blend", weights_file, backup=backup_in(weights_file.parent)):
            write_json(weights_file, asdict(blend_weights))
        log.info("wrote %s, which --weights reads", weights_file)
        if all((folder / RESULT_OF["cv"]).is_file() for folder in submissions):
            log.info("the folders of `cv` rank no %s graphs, so %s is not written", split, output)
            return
    else:
        blend_weights = parse_weights(weights, len(submissions), by)
    rankings = merge_rankings(submissions, blend_weights, split)
    with protect_user_files("blend", output, backup=backup_in(output.parent)):
        write_submission(output, rankings)
    log.info("wrote %s (rows: %d)", output, len(rankings))


def _weights_file_beside(output: Path) -> Path:
    if is_stream(output):
        return Path("blend.weights.json")
    return output.with_suffix(".weights.json")


def _add_to_reproduction(submission: Path, public: str, private: str) -> None:
    """Add Kaggle's scores to the table of `make reproduce`, if that wrote the submission.

    The table's file then counts as edited by the user, so a rerun sets it aside with these scores.
    """
    from pipeline.report.reproduction import show_reproduction

    path = submission.with_name(REPRODUCTION)
    digest = sha256_of(submission)
    if not path.is_file():
        return
    result = read_json(path)
    if result.get("submission") == digest:
        result["leaderboard"] = {"public": public, "private": private}
        write_json(path, result)
        show_reproduction(result)


def _check_submission(path: Path, data: Path | None) -> list[str]:
    """Raise if a row is wrong, and return the reasons why Kaggle might refuse the file even so."""
    dataset = open_dataset(data)
    submission = read_submission(path)
    files = dataset.select(None, ["test"])
    if not files:
        raise InputError(f"{dataset.root} has no test files to check against")
    runtimes = _read_runtimes(files)
    _check_rows_against_data(path, submission.rows, runtimes)
    caveats = [
        f"Kaggle may not read it, as {quirk}; `tpurank blend FILE -o CLEAN.csv` rewrites it"
        for quirk in submission.quirks
    ]
    if dataset.simulated:
        caveats.append("the data is SIMULATED, so Kaggle knows none of these IDs")
    if lacking := dataset.find_missing(list(runtimes)):
        caveats.append(
            f"Kaggle also needs rows for {join_first_few(lacking)}, which this data lacks"
        )
    elif len(runtimes) != KAGGLE_ROWS and not dataset.simulated:  # Kaggle itself is the judge
        log.warning(
            "Kaggle needs %d rows, and this data has %d test files", KAGGLE_ROWS, len(runtimes)
        )
    return caveats


def _check_rows_against_data(
    path: Path, rows: Sequence[Row], runtimes: Mapping[str, Floats]
) -> dict[str, Ints]:
    """Raise unless each graph has one valid row, and return the rankings that count."""
    config_counts = {graph_id: len(runtime) for graph_id, runtime in runtimes.items()}
    valid = check_rows(str(path), rows, config_counts)
    for note in valid.notes:
        log.info("note: %s", note)
    return valid.rankings


def _read_runtimes(files: Sequence[GraphFile]) -> dict[str, Floats]:
    runtimes = {}
    problems = []
    for file in files:
        try:
            require_plain_name(file.path.stem)
            runtimes[file.id] = read_runtime(file.path, file.kind)
        except InputError as error:
            problems.append(f"{file.path}: {str(error).removeprefix(f'{file.path}: ')}")
    if problems:
        raise InputError(format_bullets("Bad files in the data:", problems))
    return runtimes
