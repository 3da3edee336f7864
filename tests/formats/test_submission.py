import os
import threading
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import InputError
from pipeline.data.tree import require_plain_name
from pipeline.formats.checking import check_rows
from pipeline.formats.submission import read_submission, write_submission
from tests.mutations import fuzz_settings, mutations_of

CLEAN = "ID,TopConfigs\ntile:xla:a,4;0;2\nlayout:xla:default:b,2;0;1\n"
ROWS = [("tile:xla:a", [4, 0, 2]), ("layout:xla:default:b", [2, 0, 1])]
SIZES = {"tile:xla:a": 9, "layout:xla:default:b": 3}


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


PUNCTUATION = st.sampled_from([each.encode() for each in ',;"\n\r\t -.\0é'] + [b"\xff"])


@fuzz_settings
@given(content=mutations_of(CLEAN.encode(), inserts=PUNCTUATION, most=1))
def test_a_mutated_file_is_read_as_written_or_refused(read, content):
    with suppress(InputError):
        rankings = check_rows("a.csv", read(content).rows, SIZES).rankings
        assert rankings[ROWS[1][0]].tolist() == ROWS[1][1]
        assert rankings[ROWS[0][0]].tolist() in ([4, 0, 2], [4, 0], [4, 2], [0, 2])  # each is valid


@fuzz_settings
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
