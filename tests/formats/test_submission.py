import json
import os
import threading
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import InputError
from pipeline.data.tree import require_plain_name
from pipeline.formats.checking import checked
from pipeline.formats.submission import Row, read_submission, write_submission
from pipeline.graph.collections import COLLECTIONS
from pipeline.tools.blend.weights import given_weights, merged
from tests.builders import copy_of, layout_arrays, save, tile_arrays
from tests.conftest import CASES, fail, succeed
from tests.mutations import mutated, quickly

CLEAN = "ID,TopConfigs\ntile:xla:a,4;0;2\nlayout:xla:default:b,2;0;1\n"
ROWS = [("tile:xla:a", [4, 0, 2]), ("layout:xla:default:b", [2, 0, 1])]
SIZES = {"tile:xla:a": 9, "layout:xla:default:b": 3}


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_submission(tmp_path / name)

    return read


def blend(submissions, weights):
    given = given_weights(list(map(str, weights)), len(submissions), "rank")
    return merged([each.path for each in submissions], given, "test")


def listed(submission):
    return [(row.id, row.ranking.tolist()) for row in submission.rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n\n") + ",\n  \n",
        CLEAN.replace(",", " , ").replace(";", "; "),
        CLEAN.replace("ID,TopConfigs", "id,top_configs"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        "sep=,\n" + CLEAN,
        '"ID","TopConfigs"\n"tile:xla:a","4;0;2"\n"layout:xla:default:b","2;0;1"\n',
        'ID;TopConfigs;\ntile:xla:a;"4;0;2";\nlayout:xla:default:b;"2;0;1";\n',
        ",ID,TopConfigs\n0,tile:xla:a,4;0;2\n1,layout:xla:default:b,2;0;1\n",
        "TopConfigs,ID\n4;0;2,tile:xla:a\n2;0;1,layout:xla:default:b\n",
        "ID,TopConfigs\ntile:xla:a,4;0;2\nID,TopConfigs\nlayout:xla:default:b,2;0;1\n",
    ],
)
def test_files_as_people_save_them(read, content):
    assert listed(read(content)) == ROWS


def test_a_row_of_100_000_indices_and_an_id_with_a_comma(tmp_path):
    ranking = np.random.default_rng(0).permutation(100_000)
    write_submission(tmp_path / "a.csv", {"layout:xla:default:a,é": ranking})
    assert listed(read_submission(tmp_path / "a.csv")) == [
        ("layout:xla:default:a,é", ranking.tolist())
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (CLEAN.split("\n", 1)[1], "no header"),
        (b"PK\x03\x04", "workbook"),
        ("<html>", "HTML"),
    ],
)
def test_what_is_no_submission(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_every_problem_is_listed_with_its_line(read):
    text = (
        "ID,TopConfigs\ntile:xla:a,4;4;9\n\ntile:xla:a,1\ntile:xla:who,1\n"
        "layout:xla:default:b,2;0\ntile:xla:c,0;1;2;3;4;5\ntile:xla:d,1;-2\ntile:xla:e,\n"
    )
    with pytest.raises(InputError) as error:
        checked("a.csv", read(text).rows, SIZES | {f"tile:xla:{name}": 9 for name in "cdef"})
    for problem in [
        "8 problems",
        "line 2 (tile:xla:a): repeated indices: 4",
        "line 2 (tile:xla:a): indices out of range 0 to 8: 9",
        "line 4 (tile:xla:a): the ID is repeated from line 2",
        "line 5 (tile:xla:who): unknown ID",
        "line 6 (layout:xla:default:b): incomplete",
        "line 8 (tile:xla:d): unreadable: '-2' is not a config index",
        "line 9 (tile:xla:e): unreadable: it lists no configs",
        "tile:xla:f: its row is missing",
    ]:
        assert problem in str(error.value)


PUNCTUATION = st.sampled_from([each.encode() for each in ',;"\n\r\t -.\0é'] + [b"\xff"])


@quickly
@given(content=mutated(CLEAN.encode(), inserts=PUNCTUATION, most=1))
def test_a_mutated_file_is_read_as_written_or_refused(read, content):
    with suppress(InputError):
        rankings = checked("a.csv", read(content).rows, SIZES).rankings
        assert rankings[ROWS[1][0]].tolist() == ROWS[1][1]
        assert rankings[ROWS[0][0]].tolist() in ([4, 0, 2], [4, 0], [4, 2], [0, 2])  # each is valid


@quickly
@given(content=mutated(CLEAN.encode()) | mutated(CLEAN.encode("utf-16")))
def test_any_damage_gives_rows_or_an_input_error(read, content):
    with suppress(InputError):
        assert all(len(row) for row in blend([read(content)], [1]).values())


@quickly
@given(name=st.text(), ranking=st.permutations(range(7)))
def test_a_name_comes_back_or_is_refused(tmp_path, name, ranking):
    with suppress(InputError):
        require_plain_name(name)
        write_submission(tmp_path / "a.csv", {f"layout:{name}": np.array(ranking)})
        assert listed(read_submission(tmp_path / "a.csv")) == [(f"layout:{name}", ranking)]


@pytest.mark.parametrize(
    ("start", "filler", "cause"),
    [
        (b"", b"tile:xla:a,0\n", "no header"),
        (CLEAN.encode(), b"a,0\r", "250,000 lines"),
        (CLEAN.encode(), b"0;", "bytes in one line"),
    ],
)
def test_an_endless_file_is_refused_early(tmp_path, start, filler, cause):
    def write():
        with suppress(BrokenPipeError), pipe.open("wb") as file:
            file.write(start)
            while True:
                written.append(file.write(filler * 10**5))

    os.mkfifo(pipe := tmp_path / "pipe")
    written = []
    threading.Thread(target=write, daemon=True).start()
    with pytest.raises(InputError, match=cause):
        read_submission(pipe)
    assert sum(written) < 50e6


def test_a_huge_file_is_refused_from_its_size(tmp_path):
    (path := tmp_path / "a.csv").write_text(CLEAN)
    os.truncate(path, 400_000_001)
    with pytest.raises(InputError, match="limit of 400,000,000 bytes"):
        read_submission(path)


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


def test_many_faults_of_one_kind_hide_no_other(read):
    rows = "".join(f"tile:xla:{i},1;1\n" for i in range(50))
    with pytest.raises(InputError) as error:
        checked("a.csv", read(f"ID,TopConfigs\n{rows}layout:a,x").rows, None)
    lines = str(error.value).splitlines()
    assert "line 52" in lines[1] and "and 40 more" in lines[-1] and len(lines) == 13


def test_what_kaggles_sample_does_is_scored(read, tmp_path):
    kernel = tile_arrays(configs=3)
    save(tmp_path / "tile/xla/valid/a.npz", kernel)
    graph = layout_arrays(configs=4) | {"config_runtime": [2, 3, 4, 1]}
    save(tmp_path / "layout/xla/default/valid/b.npz", graph)
    path = read("ID,TopConfigs\ntile:xla:a,4;0;1;2;3\nlayout:xla:default:b,0;1;2").path
    printed = succeed("score", path, "--data", tmp_path, "--json")
    assert printed.err.count("note:") == 2
    assert json.loads(printed.out)["graphs"] == {"tile:xla:a": 1, "layout:xla:default:b": 0}
    for row in ("tile:xla:a,5;0", "tile:xla:a,4;3", "tile:xla:a,0;0;1"):
        with pytest.raises(InputError, match="line 2"):
            checked("a.csv", read(f"ID,TopConfigs\n{row}").rows, {"tile:xla:a": 3})


def test_blend_merges_collections_and_averages_ranks(read):
    first = read(CLEAN)
    second = read("ID,TopConfigs\nlayout:xla:default:b,0;1;2\ntile:xla:a,7;0\ntile:xla:z,3\n", "b")
    blended = {name: row.tolist() for name, row in blend([first, second], [1, 1]).items()}
    assert blended == {
        "tile:xla:a": [0, 4, 7, 2],
        "layout:xla:default:b": [0, 2, 1],
        "tile:xla:z": [3],
    }
    assert blend([first, second], [9, 1])["layout:xla:default:b"].tolist() == [2, 0, 1]


def test_blend_refuses_what_does_not_fit(read):
    first, second = read(CLEAN), read("ID,TopConfigs\nlayout:xla:default:b,0\n", "b")
    with pytest.raises(InputError, match="disagree on the number of configs"):
        blend([first, second], [1, 1])
    with pytest.raises(InputError, match=r"line 2 .*each begins with 'tile:' or 'layout:'"):
        blend([read("ID,TopConfigs\n**tile:xla:a**,0\n")], [1])
    with pytest.raises(InputError, match="needs 2 numbers"):
        blend([first, second], [1])


def test_kaggles_sample_and_a_real_entry_check_and_blend(sample):
    theirs, real = (
        read_submission(sample / f"expected/full_{name}_submission.csv")
        for name in ("sample", "real")
    )
    sizes = {row.id: 10**5 if len(row.ranking) == 5 else len(row.ranking) for row in real.rows}
    assert len(checked("sample", theirs.rows, sizes).notes) == 2
    blended = blend([theirs, real], [1, 1])
    rows = [Row(0, name, ranking) for name, ranking in blended.items()]
    assert len(checked("blend", rows, sizes).rankings) == 894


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
