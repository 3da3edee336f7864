import shutil

import numpy as np

import pipeline
from tests.builders import layout_arrays


def test_a_bundle_that_git_gave_windows_line_ends_keeps_its_scores(run, tmp_path):
    copy = shutil.copytree(run.out / "bundle", tmp_path / "copy")
    for path in (each for each in copy.iterdir() if each.suffix in (".json", ".txt")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    ours, theirs = (pipeline.load(each).score(layout_arrays()) for each in (run.out, copy))
    np.testing.assert_array_equal(ours, theirs)
