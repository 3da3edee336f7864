import contextlib
import io
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore

from pipeline.cli.main import main
from pipeline.engine.runner import Runner
from pipeline.support.processes import collect_garbage_less_often, lean_heap
from pipeline.workflows import forecast
from pipeline.workflows.rehearsal import Rates
from tests.builders import layout_arrays, save, tile_arrays, with_configs

torch.set_num_threads(1)
collect_garbage_less_often()
os.environ.update(lean_heap())  # so that workers=1 trains in this process, where tests can patch it
# Hydra copies every plug-in's schema for each config that it composes, though it only reads them.
ConfigStore.__deepcopy__ = lambda store, _: store

CASES = Path(__file__).parent / "cases"  # small, made-up files that fail as real ones did
PRESETS = f"hydra.searchpath=['file://{Path(__file__).parent / 'conf'}']"


def call(*arguments):
    """Run `tpurank` in this process, which saves each test the imports."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["tpurank", *map(str, arguments)]),
        # Hydra composes each config a second time just to read `hydra.mode`, which no test sets.
        mock.patch.object(Hydra, "get_mode", return_value=None),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = 1 if isinstance(stop.code, str) else stop.code or 0
            err.write(stop.code if isinstance(stop.code, str) else "")
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def succeed(*arguments):
    result = call(*arguments)
    assert result.code == 0, result.err
    return result


def fail(*arguments):
    result = call(*arguments)
    assert result.code != 0
    return result.err


def quick(data, out, cache):
    """Overrides for a run of a few seconds."""
    places = [f"data.root={data}", f"out={out}", f"cache={cache}"]
    return [*places, PRESETS, "experiment=tiny", "workers=1", "device=cpu", "submit.report=false"]


@pytest.fixture(scope="session")
def sample():
    """Its `expected/` has `minus_one/NAME.npz`, which is `node_feat` with the -1 filler as the
    protobufs give it, and the 894-row `full_sample_submission.csv` and `full_real_submission.csv`.
    """
    if not (root := os.environ.get("TPURANK_SAMPLE")):
        pytest.skip("needs real TpuGraphs files: set TPURANK_SAMPLE (see docs/development.md)")
    return Path(root).resolve()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A tiny dataset. layout:nlp:random has a test file only."""
    root = tmp_path_factory.mktemp("data")
    layout, tile = root / "npz/layout", root / "npz/tile/xla"
    for seed in range(4):
        save(layout / f"xla/default/train/graph{seed}.npz", layout_arrays(seed))
    save(layout / "xla/default/valid/held.out.npz", layout_arrays(4, configs=60))
    save(layout / "xla/random/train/graph0.npz", layout_arrays(0, configs=30))
    save(layout / "xla/random/train/same.npz", with_configs(layout_arrays(5), [0] * 9))
    for seed, folder in [(6, "xla/default"), (7, "nlp/random")]:
        arrays = layout_arrays(seed, configs=25)
        save(layout / folder / "test/hidden.npz", arrays | {"config_runtime": [0] * 25})
    for seed in range(12):
        split = "train" if seed < 9 else "valid"
        save(tile / split / f"model{seed // 2}_{seed}.npz", tile_arrays(seed, configs=50))
    for seed, configs in [(12, 3), (13, 40)]:
        arrays = tile_arrays(seed, configs=configs)
        save(tile / f"test/kernel{seed}.npz", arrays | {"config_runtime": [0] * configs})
    return root


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def run(data, cache, tmp_path_factory):
    """The folder of a finished run on `data`, and what the run said."""
    out = tmp_path_factory.mktemp("run")
    said = succeed("run", *quick(data, out, cache), "submit.report=true")
    return SimpleNamespace(out=out, said=said.out + said.err, printed=said.out)


@pytest.fixture
def a_minute_a_step(monkeypatch):
    """Every forecast takes a step to last a minute, and scoring to take no time."""
    rates = Rates(scoring=[np.array([[1.0], [0.0]])], per_step=60)
    monkeypatch.setattr(forecast, "rehearse", lambda *_: rates)
    monkeypatch.setattr(Runner, "elapsed", 0)
