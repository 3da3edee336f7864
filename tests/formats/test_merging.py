"""Submission files, as `blend` reads and merges them."""

from contextlib import suppress

import pytest
from hypothesis import given

from pipeline import InputError
from pipeline.formats.checking import check_rows
from pipeline.formats.submission import Row, read_submission
from pipeline.tools.blend.weights import merge_rankings, parse_weights
from tests.formats.test_submission import CLEAN
from tests.mutations import fuzz_settings, mutations_of


def blend(submissions, weights):
    given = parse_weights(list(map(str, weights)), len(submissions), "rank")
    return merge_rankings([each.path for each in submissions], given, "test")


@fuzz_settings
@given(content=mutations_of(CLEAN.encode()) | mutations_of(CLEAN.encode("utf-16")))
def test_any_damage_gives_rows_or_an_input_error(read, content):
    with suppress(InputError):
        assert all(len(row) for row in blend([read(content)], [1]).values())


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
    assert len(check_rows("sample", theirs.rows, sizes).notes) == 2
    blended = blend([theirs, real], [1, 1])
    rows = [Row(0, name, ranking) for name, ranking in blended.items()]
    assert len(check_rows("blend", rows, sizes).rankings) == 894
