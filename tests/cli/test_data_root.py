"""How the commands find the folder of the data, and that they leave it as it is."""

from pathlib import Path

from pipeline.data import dataset
from tests.conftest import fail, quick


def test_wrong_data_folders(tmp_path):
    def said(root):
        return fail("run", *quick(root, tmp_path / "out", tmp_path / "cache"))

    assert "does not exist" in said(tmp_path / "nowhere")
    assert "holds no TpuGraphs files" in said(tmp_path)
    (tmp_path / "npz_all.tar").touch()
    assert "not yet unpacked" in said(tmp_path)


def test_the_data_is_found_by_home_by_mount_or_as_the_npz_folder(data, monkeypatch, tmp_path):
    expected = dataset.open_dataset(data).files
    monkeypatch.setenv("HOME", str(data))
    assert dataset.open_dataset(Path("~/npz")).files == expected
    monkeypatch.setattr(dataset, "DEFAULT_ROOTS", (tmp_path / "raw", data))
    assert dataset.open_dataset(None).files == expected


def test_a_run_writes_nothing_into_the_data(data, run):
    assert {path.suffix for path in data.rglob("*") if path.is_file()} == {".npz"}
