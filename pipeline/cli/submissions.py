"""The commands that read submission files: `score`, `check`, `submit` and `blend`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import numpy as np

from pipeline.data.dataset import PUBLISHED_COUNTS, collections_named, open_dataset
from pipeline.data.input_warnings import log_input_warnings, runtime_warnings
from pipeline.data.tree import GraphFile, require_plain_name
from pipeline.formats.checking import checked
from pipeline.formats.job import REPRODUCTION, RESULT_OF
from pipeline.formats.npz import read_runtime
from pipeline.formats.submission import Row, read_submission, write_submission
from pipeline.graph.collections import collection_in
from pipeline.graph.metrics import competition_score, graph_score
from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import InputError, bulleted
from pipeline.support.files import is_stream, read_json, sha256_of, write_json
from pipeline.support.outputs import replacing_own
from pipeline.support.progress import log, print_table, some

_KAGGLE_ROWS = sum(test for *_, test in PUBLISHED_COUNTS.values())


def score(
    submission: Path,
    data: Path | None,
    split: str,
    collections: Sequence[str] | None,
    as_json: bool,
) -> None:
    dataset, rows = open_dataset(data), read_submission(submission).rows
    chosen = collections_named(collections)
    files = dataset.select(chosen, [split])
    runtimes = _runtimes(files, f"{dataset.root} has no {split} files")
    if unlabelled := [name for name, runtime in runtimes.items() if np.isnan(runtime).all()]:
        raise InputError(
            f"these {split} files are unlabelled (no runtimes), so they cannot be scored: "
            f"{some(unlabelled)}. Only Kaggle can score the test split."
        )
    rows = [row for row in rows if not chosen or collection_in(row.id) in (*chosen, None)]
    try:
        ranking = _rankings(submission, rows, runtimes)
    except InputError as error:
        hint = f"\nThis is against the {split} split; --split and --collections choose other files."
        raise InputError(f"{error}{hint}") from None
    log_input_warnings({str(file.path): runtime_warnings(runtimes[file.id]) for file in files})
    graphs = {
        file.id: graph_score(file.kind, ranking[file.id], runtimes[file.id]) for file in files
    }
    mean, by_collection = competition_score((file.collection, graphs[file.id]) for file in files)
    if dataset.simulated:
        log.warning("this data is SIMULATED")
    if as_json:
        print(json.dumps({"score": mean, "collections": by_collection, "graphs": graphs}, indent=2))
    else:
        scores = [*by_collection.items(), ("mean", mean)]
        print_table(["collection", "score"], [[name, f"{value:.4f}"] for name, value in scores])


def check(submission: Path, data: Path | None) -> None:
    for caveat in _checked(submission, data):
        log.warning("%s", caveat)
    print(f"{submission} has a valid row for every test file")


def submit(submission: Path, data: Path | None, message: str) -> None:
    from pipeline.data.kaggle import PAGE, scores_of, upload
    from pipeline.report.quoted import LEADERBOARD

    if caveats := _checked(submission, data):
        raise InputError(bulleted(f"{submission} was not uploaded:", caveats))
    if (reference := upload(submission, message)) and (ours := scores_of(reference)):
        quoted = ([f"{name} (quoted)", *map(str, scores)] for name, scores in LEADERBOARD.items())
        print_table(["leaderboard", "public", "private"], [["this submission", *ours], *quoted])
        _add_to_reproduction(submission, *ours)
    else:
        log.warning("Kaggle has not given its scores; see %s/submissions", PAGE)


def blend(
    submissions: Sequence[Path],
    output: Path,
    weights: Sequence[str] | None,
    by: Literal["rank", "score"],
    split: str,
    fit: bool,
) -> None:
    from pipeline.tools.blend.weights import (
        fitted_weights,
        given_weights,
        merged,  # polars is slow to import
    )

    if fit:
        chosen = fitted_weights(submissions, by)
        path = Path("blend.csv") if is_stream(output) else output
        with replacing_own("blend", path := path.with_suffix(".weights.json")):
            write_json(path, asdict(chosen))
        log.info("wrote %s, which --weights reads", path)
        if all((each / RESULT_OF["cv"]).is_file() for each in submissions):
            log.info("the folders of `cv` rank no %s graphs, so %s is not written", split, output)
            return
    else:
        chosen = given_weights(weights, len(submissions), by)
    rankings = merged(submissions, chosen, split)
    with replacing_own("blend", output):
        write_submission(output, rankings)
    log.info("wrote %s (rows: %d)", output, len(rankings))


def _add_to_reproduction(submission: Path, public: str, private: str) -> None:
    """If `make reproduce` wrote the submission, its table shows these scores from now on.

    The file loses nothing, and then counts as edited, so that a rerun keeps these scores aside.
    """
    from pipeline.report.reproduction import show_reproduction

    path, digest = submission.with_name(REPRODUCTION), sha256_of(submission)
    if path.is_file() and (result := read_json(path)).get("submission") == digest:
        result["leaderboard"] = {"public": public, "private": private}
        write_json(path, result)
        show_reproduction(result)


def _checked(path: Path, data: Path | None) -> list[str]:
    """Raise if a row is wrong. Returns why Kaggle might refuse the file even so."""
    dataset, submission = open_dataset(data), read_submission(path)
    files = dataset.select(None, ["test"])
    runtimes = _runtimes(files, f"{dataset.root} has no test files to check against")
    _rankings(path, submission.rows, runtimes)
    caveats = [
        f"Kaggle may not read it, as {quirk}; `tpurank blend FILE -o CLEAN.csv` rewrites it"
        for quirk in submission.quirks
    ]
    if dataset.simulated:
        caveats.append("the data is SIMULATED, so Kaggle knows none of these IDs")
    if lacking := dataset.lacking(list(runtimes)):
        caveats.append(f"Kaggle also needs rows for {some(lacking)}, which this data lacks")
    elif len(runtimes) != _KAGGLE_ROWS and not dataset.simulated:  # Kaggle itself is the judge
        log.warning(
            "Kaggle needs %d rows, and this data has %d test files", _KAGGLE_ROWS, len(runtimes)
        )
    return caveats


def _rankings(path: Path, rows: Sequence[Row], runtimes: Mapping[str, Floats]) -> dict[str, Ints]:
    valid = checked(str(path), rows, {name: len(each) for name, each in runtimes.items()})
    for note in valid.notes:
        log.info("note: %s", note)
    return valid.rankings


def _runtimes(files: Sequence[GraphFile], if_none: str) -> dict[str, Floats]:
    if not files:
        raise InputError(if_none)
    runtimes, problems = {}, []
    for file in files:
        try:
            require_plain_name(file.path.stem)
            runtimes[file.id] = read_runtime(file.path, file.kind)
        except InputError as error:
            problems.append(f"{file.path}: {str(error).removeprefix(f'{file.path}: ')}")
    if problems:
        raise InputError(bulleted("Bad files in the data:", problems))
    return runtimes
