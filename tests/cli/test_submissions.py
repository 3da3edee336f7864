import json

import pytest

from pipeline.formats.submission import read_submission
from pipeline.graph.collections import COLLECTIONS
from tests.builders import copy_of, layout_arrays, save
from tests.conftest import CASES, fail, succeed
from tests.formats.test_submission import listed


def test_scoring_unlabelled_files_is_refused(run, data):
    assert "unlabelled" in fail(
        "score", run.out / "submission.csv", "--data", data, "--split", "test"
    )


def test_score_is_strict_unless_collections_are_named(run, data, tmp_path):
    lines = (run.out / "valid.csv").read_text().splitlines()
    (tmp_path / "a.csv").write_text("\n".join(line for line in lines if "layout" not in line))
    command = ["score", tmp_path / "a.csv", "--data", data]
    assert "layout:xla:default:held.out: its row is missing" in fail(*command)
    scored = json.loads(succeed(*command, "--collections", "tile:xla", "--json").out)
    assert (
        scored["score"]
        == json.loads((run.out / "metrics.json").read_text())["collections"]["tile:xla"]
    )


def test_blend_cleans_a_file_that_check_warns_of(run, data, tmp_path):
    clean = (run.out / "submission.csv").read_text()
    (tmp_path / "a.csv").write_text(clean.replace(",", "\t"))
    assert "Kaggle may not read it" in succeed("check", tmp_path / "a.csv", "--data", data).err
    succeed("blend", tmp_path / "a.csv", "-o", tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == clean


@pytest.mark.parametrize("edit", [(",", " ,"), (",", ", "), ("tile", " tile"), ("\n", "\n,\n")])
def test_check_warns_of_spaces_and_empty_rows(edit, data, run, tmp_path):
    header, rows = (run.out / "submission.csv").read_text().split("\n", 1)
    (tmp_path / "a.csv").write_text(f"{header}\n{rows.replace(*edit, 1)}")
    assert "Kaggle may not read it" in succeed("check", tmp_path / "a.csv", "--data", data).err


def test_the_dataset_authors_ten_indices(tmp_path):
    case = CASES / "ten_indices"
    assert "note:" in succeed("blend", case / "ten.csv", "-o", tmp_path / "x.csv").err
    blended = read_submission(tmp_path / "x.csv")
    assert [row for _, row in listed(blended)] == [[7, 3, 11, 0, 9], [2, 0, 1]]
    printed = succeed("check", case / "ten.csv", "--data", case / "data").err
    assert printed.count("note:") == 1 and "only the first five" in printed


def test_a_row_without_its_last_config_blends(tmp_path):
    files = [CASES / "short_row" / name for name in ("full.csv", "short.csv")]
    assert "warning: a row omits" in succeed("blend", *files, "-o", tmp_path / "x.csv").err
    assert listed(read_submission(tmp_path / "x.csv")) == [("layout:xla:random:g", [1, 0, 3, 2])]


def test_a_real_fault_comes_before_the_rows_without_files():
    case = CASES / "partial_data"
    _, fault, rest = fail("check", case / "sub.csv", "--data", case / "data").splitlines()
    assert "line 32 (tile:xla:here): indices out of range" in fault
    assert "40 rows have no file here, so the data may be partial" in rest


def test_a_line_break_in_an_id_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text('ID,TopConfigs\n"tile:xla:a\nb",0;1\n')
    assert "line break" in fail("blend", tmp_path / "a.csv", "-o", tmp_path / "b.csv")


def test_check_warns_of_fewer_rows_than_kaggle_needs(data, run, tmp_path):
    root, text = copy_of(data, tmp_path), (run.out / "submission.csv").read_text()
    for name, collection in COLLECTIONS.items():
        if name not in text:
            save(root.joinpath("npz", *collection.folders, "test/a.npz"), layout_arrays(configs=2))
            text += f"{name}:a,0;1\n"
    (tmp_path / "a.csv").write_text(text)
    assert "Kaggle needs 894 rows" in succeed("check", tmp_path / "a.csv", "--data", root).err
