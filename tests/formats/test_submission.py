import numpy as np
import pytest

from pipeline import InputError
from pipeline.formats.blending import blend
from pipeline.formats.checking import require_valid
from pipeline.formats.submission import read_submission, write_submission

CLEAN = "ID,TopConfigs\ntile:xla:a,4;0;2\nlayout:xla:default:b,2;0;1\n"
ROWS = [("tile:xla:a", [4, 0, 2]), ("layout:xla:default:b", [2, 0, 1])]
SIZES = {"tile:xla:a": 9, "layout:xla:default:b": 3}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "a.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_submission(tmp_path / "a.csv")

    return read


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
        require_valid("a.csv", read(text).rows, SIZES | {f"tile:xla:{name}": 9 for name in "cdef"})
    for problem in [
        "9 problems",
        "line 2 (tile:xla:a): repeated indices: 4",
        "line 2 (tile:xla:a): indices out of range 0 to 8: 9",
        "line 4 (tile:xla:a): the ID is repeated from line 2",
        "line 5 (tile:xla:who): unknown ID",
        "line 6 (layout:xla:default:b): incomplete",
        "line 7 (tile:xla:c): a tile row has at most 5",
        "line 8 (tile:xla:d): '-2' is not a config index",
        "line 9 (tile:xla:e): it lists no configs",
        "tile:xla:f: its row is missing",
    ]:
        assert problem in str(error.value)


def test_a_mutated_file_is_read_as_written_or_refused(read):
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(500):
        text = list(CLEAN)
        text[rng.integers(len(text))] = rng.choice(list(',;"\n\r\t -.\0é'))
        try:
            submission = read("".join(text))
            require_valid("a.csv", submission.rows, SIZES)
        except InputError:
            continue
        accepted += 1
        (_, tile), layout = listed(submission)
        assert layout == ROWS[1] and tile in (
            [4, 0, 2],
            [4, 0],
            [4, 2],
        )  # '4;0' or '4;02' is a valid row too
    assert 0 < accepted < 250


def test_blend_merges_collections_and_averages_ranks(read):
    first = read(CLEAN)
    second = read("ID,TopConfigs\nlayout:xla:default:b,0;1;2\ntile:xla:a,7;0\ntile:xla:z,3\n")
    blended = {name: row.tolist() for name, row in blend([first, second], [1, 1]).items()}
    assert blended == {
        "tile:xla:a": [0, 4, 7, 2],
        "layout:xla:default:b": [0, 2, 1],
        "tile:xla:z": [3],
    }
    assert blend([first, second], [9, 1])["layout:xla:default:b"].tolist() == [2, 0, 1]


def test_blend_refuses_what_does_not_fit(read):
    first, second = read(CLEAN), read("ID,TopConfigs\nlayout:xla:default:b,0;1\n")
    with pytest.raises(InputError, match="disagree on the number of configs"):
        blend([first, second], [1, 1])
    with pytest.raises(InputError, match=r"line 2 .*each begins with 'tile:' or 'layout:'"):
        blend([read("ID,TopConfigs\n**tile:xla:a**,0\n")], [1])
    with pytest.raises(InputError, match="needs 2 numbers"):
        blend([first, second], [1])


@pytest.mark.parametrize("name", ["full_sample_submission", "full_real_submission"])
def test_real_submissions_parse(sample, name):
    submission = read_submission(sample / "expected" / f"{name}.csv")
    require_valid(name, submission.rows, None)
    assert len(submission.rows) == 894
