import json
import subprocess
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

from pipeline.formats.npz import read_npz
from pipeline.graph.collections import COLLECTIONS
from tests.conftest import fail, quick, succeed

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A folder as `make submission` leaves it when there is no data, and a sweep."""
    folder = tmp_path_factory.mktemp("checkout")
    succeed("demo", "--to", folder / "data/simulated")
    overrides = quick(folder / "data/simulated", folder / "outputs/simulated", folder / "cache")
    said = succeed("run", *overrides, "train.steps=160", "model.width=32", "rerank=none").err
    assert (
        "THIS DATA IS SIMULATED" in said
        and "Kaggle will not accept this submission alone" not in said
    )
    return folder


def test_every_collection_scores_far_above_chance(demo):
    metrics = json.loads((demo / "outputs/simulated/metrics.json").read_text())
    assert metrics["simulated"] and set(metrics["collections"]) == set(COLLECTIONS)
    assert min(metrics["collections"].values()) > 0.5  # chance is 0, give or take 0.03
    assert (
        np.mean([g["tau"] for g in metrics["graphs"].values() if g["collection"] == "tile:xla"])
        > 0.4
    )


def test_the_files_look_like_the_real_ones(demo):
    path = next(demo.glob("data/simulated/npz/layout/xla/default/train/*.npz"))
    arrays, configs = np.load(path), read_npz(path).configs
    assert [arrays[key].dtype for key in ("node_opcode", "edge_index", "node_config_feat")] == [
        "u1",
        "i8",
        "f4",
    ]
    assert len(configs.option_counts) < len(configs.nodes) and len(configs.merged()[0]) < len(
        configs
    )
    assert set((configs.expand()[:, 0, :6] >= 0).sum(axis=1)) == {0, 2}


def test_the_demo_never_mixes_with_other_files(tmp_path):
    (tmp_path / "mine.txt").touch()
    assert "choose an empty folder" in fail("demo", "--to", tmp_path)


@pytest.mark.parametrize("name", ["data", "results"])
def test_the_notebooks_run(demo, name):
    (demo / "notebooks").mkdir(exist_ok=True)
    overrides = quick(demo / "data/simulated", demo / "outputs/ablate", demo / "cache")
    succeed(
        "run", "-m", *overrides, "collections=[layout:xla:default]", "ablation=reference,no_dots"
    )
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(demo / "notebooks"))
    assert any(
        "image/png" in out.get("data", {})
        for cell in notebook.cells
        for out in cell.get("outputs", [])
    )


@pytest.mark.skipif(not (ROOT / ".venv/.installed").exists(), reason="needs `make install`")
def test_make_passes_odd_paths_and_never_falls_back_from_a_wrong_one(data, tmp_path):
    def make(root):
        arguments = f"ARGS=until=ingest out={tmp_path}/out cache={tmp_path}/cache workers=1"
        return subprocess.run(
            ["make", "submission", f"DATA={root}", arguments],
            cwd=ROOT,
            capture_output=True,
            text=True,
        )

    odd = tmp_path / "it's $HOME, [é]"
    wrong = make(odd)
    assert wrong.returncode and f"{odd} does not exist" in wrong.stderr
    odd.symlink_to(data)
    assert make(odd).returncode == 0


@pytest.mark.skipif(not (ROOT / ".venv/.installed").exists(), reason="needs `make install`")
def test_make_finds_downloaded_data(data, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/raw").symlink_to(data)
    for name in (".venv", "Makefile", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).symlink_to(ROOT / name)
    command = ["make", "--old-file=.venv/.installed", "submission", "ARGS=until=ingest workers=1"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "outputs/run").exists() and not (tmp_path / "data/simulated").exists()
