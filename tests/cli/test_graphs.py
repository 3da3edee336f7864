import shutil

import numpy as np

from tests.conftest import CASES, fail, succeed


def test_rank_lists_all_bad_inputs_and_writes_nothing(run, tmp_path):
    (tmp_path / "a.npz").touch()
    said = fail("rank", run.out, tmp_path / "a.npz", tmp_path / "b.npz", "-o", tmp_path / "a.csv")
    assert "a.npz: the file is empty" in said and "b.npz: cannot be read" in said
    assert not (tmp_path / "a.csv").exists()


def test_convert_takes_folders_and_keeps_their_subfolders(tmp_path):
    for search in ("default", "random"):
        shutil.copytree(CASES / "xz", tmp_path / "pb" / search)
    (tmp_path / "pb/random/m.hlo.pb").unlink()
    succeed("convert", tmp_path / "pb", "-o", tmp_path / "npz")
    plain, unpacked = (
        np.load(tmp_path / f"npz/{each}/m.hlo.npz") for each in ("default", "random")
    )
    np.testing.assert_equal(dict(plain), dict(unpacked))
    assert "holds no .npz, .pb" in fail("convert", tmp_path / "npz", "-o", tmp_path)
