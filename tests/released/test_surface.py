"""Every documented name, command, flag and key. One leaves only with a step in CHANGELOG.md."""

import inspect
import json
import subprocess
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml

import pipeline
import pipeline.extend
import tpurank.extend
from pipeline.cli.hydra_commands import compose
from tests.conftest import fail, quick, succeed
from tests.formats.test_protobuf import ATTENTION

ROOT = Path(__file__).parents[2]
CONFIG = yaml.safe_load((Path(__file__).parent / "config.yaml").read_text())
COMMON = "data cache collections seed device workers memory_mb checkpoint_seconds ingest train out"
COMMON += " plugins"


def overrides(values, prefix=""):
    for key, value in values.items():
        if isinstance(value, dict):
            yield from overrides(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={json.dumps(value)}"


@pytest.mark.parametrize(
    ("command", "values", "groups"),
    [
        ("run", CONFIG["run"], []),
        ("run", {"dry_run": True, "time_limit": 600}, []),
        ("cv", CONFIG["run"] | CONFIG["cv"], []),
        ("cv", {"cv": {"protocol": "sizes"}, "dry_run": True}, []),
        ("tune", CONFIG["run"] | CONFIG["tune"], []),
        ("run", yaml.safe_load((ROOT / "conf/constants.yaml").read_text()), []),
        ("compress", {key: CONFIG["run"][key] for key in COMMON.split()} | CONFIG["compress"], []),
        *(("run", {"model": v}, [f"model={name}"]) for name, v in CONFIG["models"].items()),
    ],
)
def test_config_keys(command, values, groups):
    config = compose(command, [*groups, *overrides(values)])
    for override in overrides(values):
        key, _, expected = override.partition("=")
        found = config
        for part in key.split("."):
            found = found[part] if isinstance(found, dict) else getattr(found, part)
        assert isinstance(found, Path) or found == json.loads(expected), key


@pytest.mark.parametrize("group", CONFIG["groups"])
def test_config_groups(group):
    command = ["compress", "bundle=teacher"] if group == "compress" else ["cv"]
    for option in CONFIG["groups"][group]:
        assert (ROOT / "conf" / group / f"{option}.yaml").exists()
        if group not in (
            "launcher",
            "sweeper",
        ):  # those need their extras; tests/cli/test_launchers.py runs them
            assert compose(command[0], [*command[1:], f"{group}={option}"]).seed == 0


@pytest.mark.parametrize(
    "line",
    [
        "graphs rank B X Y -o F --device cpu --memory-mb 9 --seed 1",
        "graphs rank B X --output F --scores G --plugins a,b",
        "graphs rank B X -o F --history true",
        "graphs rank prior X -o F --best G",
        "graphs candidates X -n 9 --seed 1 -o F",
        "graphs candidates X --output F",
        "submissions blend D E -o H --fit",
        "submissions blend D E -o H --by score --split valid",
        "autotune explain B X --config 1 --plugins a",
        "autotune explain B X --config 1 --against 2 --json --history",
        "autotune search B X --measure C --budget 9 -o D --timeout 5 --history --seed 1",
        "autotune search B X --replay --budget 9 --output D",
        "autotune explain B X --config 1 --as-trained",
        "graphs convert X Y -o D",
        "graphs convert X --output D",
        "submissions score F --data D --split train --collections tile:xla --json",
        "submissions check F --data D",
        "submissions submit F --data D -m TEXT",
        "submissions submit F --message TEXT",
        "submissions blend F G -o H --weights 1 2",
        "submissions blend D E -o H --weights W.json",
        "submissions blend F --output H",
        "folders download --to D --collections tile:xla --kaggle --url U",
        "folders demo --to D --scale 0.1 --seed 1",
        "folders summarize D --reference seed=0",
        "folders summarize D E",
        "folders cache",
        "folders cache D --clear --stage train",
    ],
)
def test_commands_and_flags_reach_their_functions(line):
    module, *arguments = line.split()
    with mock.patch(f"pipeline.cli.{module}.{arguments[0]}", autospec=True) as function:
        succeed(*arguments)
    function.assert_called_once()


def test_hydra_flags(data, cache, tmp_path):
    assert "memory_mb" in succeed("run", "--help").out  # the commands share its template
    for command in ("run", "cv", "tune", "compress"):
        assert "seed: 7" in succeed(command, "--config-dir", tmp_path, "seed=7", "--cfg", "job").out
    for flag in ("-m", "--multirun"):
        succeed("run", flag, *quick(data, tmp_path / flag, cache), "until=ingest", "seed=0,1")
        assert (tmp_path / flag / "1/job.json").exists()
    assert "unknown key" in fail("run", "nonesuch=1")


@pytest.mark.parametrize(
    ("target", "variables"),
    [
        *((name, []) for name in ("help", "install", "lint")),
        ("test", ["ARGS=marker1"]),
        *((name, ["ARGS=marker1", "DATA=x"]) for name in ("data", "submission", "bench")),
        ("submit", ["ARGS=marker1", "FILE=marker2", "DATA=x"]),
        ("ablate", ["ARGS=marker1", "SWEEP=marker2", "DATA=x", "PRESET=sample"]),
        *(("ablate", [f"PRESET={name}"]) for name in ("full", "questions")),
        ("submission", ["TIME=marker1"]),
        ("reproduce", ["ARGS=marker1", "RECIPE=marker2", "TIME=marker3", "DATA=x"]),
        ("tune", ["ARGS=marker1", "TRIALS=marker2", "DATA=x"]),
        ("install", ["--always-make", "PYTHON=marker1"]),
    ],
)
def test_make_targets(target, variables):
    said = subprocess.check_output(["make", "--dry-run", target, *variables], cwd=ROOT, text=True)
    assert all(each.partition("=")[2] in said for each in variables if "marker" in each)
    assert ("DATA_DIR" in said) == ("DATA=x" in variables)


def test_python_names(run, data):
    path = data / "npz/layout/xla/default/valid/held.out.npz"
    bundle = pipeline.load(bundle=run.out, device="cpu", memory_mb=50)
    graph = pipeline.read_graph(path=path)
    assert (bundle.simulated, graph.kind, graph.runtime.shape) == (False, "layout", (60,))
    scores = bundle.score(graph=graph, collection="layout:xla:default")
    assert scores.dtype == np.float64 and (scores == bundle.score(path)).all()
    assert all(len(bundle.score(graph, history=each)) == 60 for each in (True, False, graph))
    exported = pipeline.to_networkx(graph=graph, hops=1, link=True)
    assert set(exported.nodes[next(iter(exported))]) >= {"opcode", "shape", "group"}
    listed = pipeline.list_graphs(root=data)
    assert set(listed) >= {"id", "collection", "split", "path", "configs", "spread"}
    assert set(pipeline.read_run(folder=run.out)) >= {"scores", "valid", "graphs", "curves"}
    sweep = pipeline.read_sweep(folder=ROOT / "tests/stored/format1")
    assert set(sweep) >= {"seeds", "mean", "sd", "difference", "margin", "verdict", "seconds"}
    with pytest.raises(pipeline.InputError):
        pipeline.load(data)


def test_python_names_for_runs_and_cost_models(run, data, cache, tmp_path):
    path, given = data / "npz/layout/xla/default/valid/held.out.npz", quick(data, tmp_path, cache)
    for command in (pipeline.run, pipeline.cv):
        assert command(overrides=[*given, "until=ingest"]) == {"out": tmp_path}
    item = pipeline.torch_dataset(overrides=given, split="valid", configs=9)[0]
    assert set(item) >= set(
        "opcode nodes edge_index sites options choices id kind config runtime".split()
    )
    rows = pipeline.read_run(run.out, predictions=True)["predictions"]
    assert set(rows) >= set("id split config seed runtime network reranker blend".split())
    bundle = pipeline.load(run.out, plugins=())
    model = bundle.cost_model(graph=path, history=True, collection=None, seed=0).afresh(seed=1)
    configs = model.propose(n=2, among=None, short=True)
    model.update(configs=configs, runtimes=[1, 2])
    assert model.predict(configs=configs).shape == model.uncertainty(configs=configs).shape == (2,)
    assert set(model.explain(config=0, against=model.best())) >= {"node", "operation", "percent"}
    listed = set("group option layout operations largest nodes".split())
    assert set(model.options) >= listed <= set(model.describe(config=0))


def test_python_names_for_a_bare_program(tmp_path):
    graph = pipeline.candidates(program=ATTENTION, n=3, seed=1, output=tmp_path / "a.npz")
    model = pipeline.load("prior").cost_model(graph)
    assert len(model.difference(config=0, against=1)) == 3
    listed = {"node", "operation", "shape", "output", "operand_0", "operand_1"}
    assert all(set(each) >= listed for each in model.layouts(config=2).values())


def test_tpurank_has_the_names_of_pipeline():
    assert all(getattr(tpurank, name) is getattr(pipeline, name) for name in pipeline.__all__)
    for name in ("PlainNetwork", "settings"):
        assert getattr(tpurank.extend, name) is getattr(pipeline.extend, name)
    assert succeed("--version").out.split() == ["tpurank", version("tpurank")]


@pytest.mark.parametrize("release", ["format1", "format2", "format3"])
def test_a_run_folder_has_all_that_a_released_one_had(run, release):
    released = ROOT / "tests/stored" / release / "run"
    assert {path.name for path in run.out.iterdir()} >= {path.name for path in released.iterdir()}
    for name in ("job.json", "metrics.json"):
        old, new = (json.loads((folder / name).read_text()) for folder in (released, run.out))
        assert new.keys() >= old.keys()
    old, new = pipeline.read_run(released), pipeline.read_run(run.out)
    removed = {"options"}  # CHANGELOG.md has the upgrade step
    assert all(set(new[name]) >= set(old[name]) - removed for name in old)


def test_the_config_and_python_have_one_memory_budget():
    default = inspect.signature(pipeline.load).parameters["memory_mb"].default
    assert compose("run", []).memory_mb == default
