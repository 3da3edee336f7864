import json

import pytest

from pipeline import InputError
from pipeline.formats.checking import check_rows
from tests.builders import layout_arrays, save, tile_arrays
from tests.conftest import succeed
from tests.formats.test_submission import SIZES


def test_every_problem_is_listed_with_its_line(read):
    text = (
        "ID,TopConfigs\ntile:xla:a,4;4;9\n\ntile:xla:a,1\ntile:xla:who,1\n"
        "layout:xla:default:b,2;0\ntile:xla:c,0;1;2;3;4;5\ntile:xla:d,1;-2\ntile:xla:e,\n"
    )
    with pytest.raises(InputError) as error:
        check_rows("a.csv", read(text).rows, SIZES | {f"tile:xla:{name}": 9 for name in "cdef"})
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


def test_many_faults_of_one_kind_hide_no_other(read):
    rows = "".join(f"tile:xla:{i},1;1\n" for i in range(50))
    with pytest.raises(InputError) as error:
        check_rows("a.csv", read(f"ID,TopConfigs\n{rows}layout:a,x").rows, None)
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
            check_rows("a.csv", read(f"ID,TopConfigs\n{row}").rows, {"tile:xla:a": 3})
