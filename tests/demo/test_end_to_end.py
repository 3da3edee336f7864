"""A run on simulated data, with the notebooks and the Make targets. They share that one run."""

import json
import shutil
import subprocess
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import yaml

import pipeline
from pipeline.formats.npz import read_npz
from pipeline.graph.collections import COLLECTIONS
from tests.conftest import PRESETS, quick, succeed

ROOT = Path(__file__).parents[2]


needs_make = pytest.mark.skipif(
    not (ROOT / ".venv/.installed").exists(), reason="needs `make install`"
)


def make_in(folder, *arguments):
    for name in (".venv", "Makefile", "pyproject.toml", "constraints.txt"):
        if not (folder / name).exists():
            (folder / name).symlink_to(ROOT / name)
    subprocess.run(
        ["make", "--no-print-directory", "--old-file=.venv/.installed", *arguments],
        cwd=folder,
        check=True,
    )


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A folder as `make submission` leaves it when there is no data, and a sweep."""
    folder = tmp_path_factory.mktemp("checkout")
    succeed("demo", "--to", folder / "data/simulated")
    overrides = quick(folder / "data/simulated", folder / "outputs/simulated", folder / "cache")
    printed = succeed("run", *overrides, "train.steps=160", "model.width=32", "rerank=none").err
    assert (
        "THIS DATA IS SIMULATED" in printed
        and "Kaggle will not accept this submission alone" not in printed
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
    assert len(configs.option_counts) < len(configs.nodes) and len(
        configs.merge_duplicates()[0]
    ) < len(configs)
    assert set((configs.expand()[:, 0, :6] >= 0).sum(axis=1)) == {0, 2}


@pytest.mark.parametrize("name", ["data", "results"])
def test_the_notebooks_run(demo, name):
    (demo / "notebooks").mkdir(exist_ok=True)
    if name == "results":  # it shows a sweep
        overrides = quick(demo / "data/simulated", demo / "outputs/ablate", demo / "cache")
        sweep = ["collections=[layout:xla:default]", "ablation=reference,no_dots"]
        succeed("run", "-m", *overrides, *sweep)
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(demo / "notebooks"))
    assert any(
        "image/png" in out.get("data", {})
        for cell in notebook.cells
        for out in cell.get("outputs", [])
    )


@pytest.mark.parametrize("name", ["data", "results"])
def test_a_notebook_with_nothing_to_read_names_the_command(name, tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    cells = nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4).cells
    with pytest.raises(SystemExit, match="`make submission`"):
        exec(next(cell.source for cell in cells if cell.cell_type == "code"), {})


@needs_make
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


@needs_make
def test_make_finds_downloaded_data(data, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/raw").symlink_to(data)
    make_in(tmp_path, "submission", "ARGS=until=ingest workers=1")
    assert (tmp_path / "outputs/run").exists() and not (tmp_path / "data/simulated").exists()


def test_the_kaggle_notebook_goes_from_the_mount_to_a_submission(data, tmp_path):
    mount = tmp_path / "data/raw"  # looked for as Kaggle's is
    mount.mkdir(parents=True)
    (mount / "npz_all").symlink_to(data)

    def version(name, *settings):
        """Each has a scratch folder of its own, and the outputs of those before as its inputs."""
        notebook = nbformat.read(ROOT / "notebooks/kaggle.ipynb", as_version=4)
        elsewhere = f"""
sys.modules["pipeline"] = None  # the kernel's own numpy may be one that pip has replaced
INPUT, SCRATCH = Path({str(tmp_path / "input")!r}), Path({str(tmp_path / f"scratch{name}")!r})
SETTINGS = ["experiment=tiny", "rerank=none", "submit.report=false", "workers=1", "train.steps=2"]
SETTINGS += {[PRESETS, *settings]!r}
"""
        notebook.cells.insert(2, nbformat.v4.new_code_cell(elsewhere))
        (working := tmp_path / "input" / name).mkdir(parents=True)
        (working / "data").symlink_to(mount.parent)
        nbclient.execute(notebook, cwd=str(working))
        return working

    first, second = version("first", "time_limit=null"), version("second")
    assert "valid row" in succeed("check", second / "submission.csv", "--data", mount).out
    stages = [json.loads((path / "run/job.json").read_text())["stages"] for path in (first, second)]
    assert [stage["train"]["computed"] > 0 for stage in stages] == [True, False]
    assert (second / "run/scores.parquet").exists()


@needs_make
def test_make_tune_gives_make_submission_an_experiment(demo):
    common = "cache=cache workers=1 collections=[layout:xla:default]"
    make_in(demo, "tune", "DATA=data/simulated", "TRIALS=2", f"ARGS={common} train.steps=4")
    assert len(pipeline.read_sweep(demo / "outputs/tune")) == 2
    tuned = "--config-dir outputs/tune experiment=tuned rerank=none submit.report=false"
    make_in(demo, "submission", "DATA=data/simulated", f"ARGS={common} {tuned}")
    used = yaml.safe_load((demo / "outputs/run/config.yaml").read_text())
    best = max(
        demo.glob("outputs/tune/*/cv.json"), key=lambda path: json.loads(path.read_text())["mean"]
    )
    tried = yaml.safe_load(best.with_name("config.yaml").read_text())
    assert all(used[section] == tried[section] for section in ("model", "prune", "train"))
    shutil.rmtree(demo / "outputs/run")


@needs_make
def test_make_ablate_passes_its_time_on_and_summarises_no_dry_run(tmp_path, capfd):
    make_in(tmp_path, "ablate", "TPURANK=echo", "TIME=2h")
    sweep, summary = capfd.readouterr().out.splitlines()[-2:]
    assert "--total-time 2h" in sweep and summary.startswith("summarize")
    make_in(tmp_path, "ablate", "TPURANK=echo", "ARGS=dry_run=true")
    assert "summarize" not in capfd.readouterr().out
