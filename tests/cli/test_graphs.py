import gzip
import shutil

import numpy as np
import pytest

from tests.conftest import CASES, fail, succeed
from tests.runs import rows

PROGRAM = (CASES / "no_header/program.hlo").read_text()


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
    assert "holds no .pb" in fail("convert", tmp_path / "npz", "-o", tmp_path)


def test_every_file_in_a_folder_is_ranked_or_named(data, tmp_path):
    folder = shutil.copytree(CASES / "dump_folder/dump", tmp_path / "inputs")
    shutil.copy(data / "npz/tile/xla/test/kernel13.npz", folder)
    shutil.copy(CASES / "torch_trivial_graph/graphs.hlo.0", folder)
    (folder / "model.hlo").write_text(PROGRAM)
    (folder / "model.hlo.gz").write_bytes(gzip.compress(PROGRAM.encode()))
    (folder / "program.text").write_text(PROGRAM)
    said = succeed("rank", "prior", folder, "-o", tmp_path / "a.csv").err
    assert set(rows(tmp_path / "a.csv")) == {
        "tile:xla:kernel13",
        "layout:graphs.hlo_1",
        "layout:model",
        "layout:module_0000.jit_layer",
    }
    for left_out in ("model.hlo.gz is left out", "name them: program.text", "layer/module.mlir"):
        assert left_out in said


@pytest.mark.parametrize("command", [["rank", "prior"], ["convert"]], ids=" ".join)
def test_two_programs_with_one_name_are_refused(command, tmp_path):
    (tmp_path / "model.hlo").write_text(PROGRAM)
    (tmp_path / "model.hlo.gz").write_bytes(gzip.compress(PROGRAM.replace("24", "48").encode()))
    said = fail(*command, tmp_path, "-o", tmp_path / "out")
    assert f"model.hlo.gz: {tmp_path}/model.hlo also gives" in said


def test_other_configs_of_one_graph_need_another_name(data, tmp_path):
    for search in ("default", "random"):
        shutil.copytree(data / f"npz/layout/xla/{search}/train", tmp_path / search)
    files = tmp_path / "default/graph0.npz", tmp_path / "random/graph0.npz"
    assert "also gives layout:graph0" in fail("rank", "prior", *files, "-o", tmp_path / "a.csv")
