import contextlib
import itertools
import subprocess
import sys

import hydra
import numpy as np
import pytest
import torch

import pipeline
from pipeline import InputError
from tests.builders import layout_arrays, save
from tests.conftest import quick, succeed

LAYOUT = "collections=[layout:xla:default]"


def test_a_script_with_workers_needs_no_guard_and_submits_the_same(run, data, tmp_path):
    overrides = [*quick(data, "an out, [é]", "cache"), "workers=2"]
    (tmp_path / "script.py").write_text(
        f"""
import pipeline, torch
print("started")
torch.set_num_threads(3)
state = torch.get_rng_state()
result = pipeline.run({overrides!r})
assert torch.get_num_threads() == 3 and torch.get_rng_state().equal(state)
print((result["out"] / "submission.csv").read_text())
"""
    )
    said = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert said.count("started") == 1 and (run.out / "submission.csv").read_text() in said


def test_it_works_inside_another_hydra_application(data, cache, tmp_path):
    (tmp_path / "theirs.yaml").write_text("a: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert pipeline.run([*quick(data, tmp_path, cache), "until=ingest"]) == {"out": tmp_path}
        assert hydra.compose("theirs").a == 1
    for overrides, message in [(["seed=1", "-m"], "command line"), (["sead=1"], "unknown key")]:
        with pytest.raises(InputError, match=message):
            pipeline.run(overrides)


@pytest.mark.parametrize("collection", ["layout:xla:default", "tile:xla"])
def test_a_users_own_loop_learns_from_the_dataset(data, cache, collection):
    overrides = [*quick(data, "unused", cache), f"collections=[{collection}]"]
    graphs, losses = pipeline.torch_dataset(overrides, configs=32), []
    layer = torch.nn.Linear(graphs[0]["options"].shape[1], 1)
    optimizer = torch.optim.Adam(layer.parameters(), 0.01)
    for _ in range(20):
        for graph in torch.utils.data.DataLoader(graphs, batch_size=None):
            said = layer(graph["options"])[graph["choices"]].mean(dim=(1, 2))
            true = graph["runtime"].log().float()
            optimizer.zero_grad()
            (loss := 1 - torch.stack([said, true]).corrcoef()[0, 1]).backward()
            optimizer.step()
            losses.append(loss.item())
    assert len(said) == 32 and np.mean(losses[-len(graphs) :]) < 0.6


def test_an_item_holds_the_files_own_rows(data, cache):
    (item,) = pipeline.torch_dataset([*quick(data, "unused", cache), LAYOUT], "valid", configs=9)
    arrays, rows = np.load(data / "npz/layout/xla/default/valid/held.out.npz"), item["config"]
    layouts = item["options"][item["choices"]][..., -18:]
    np.testing.assert_array_equal(layouts, arrays["node_config_feat"][rows])
    np.testing.assert_array_equal(item["runtime"], arrays["config_runtime"][rows])
    opcodes = arrays["node_opcode"][arrays["node_config_ids"]]
    np.testing.assert_array_equal(item["opcode"][item["sites"]], opcodes)
    assert (item["edge_index"][0] < item["edge_index"][1]).all()  # operands come first
    (test,) = pipeline.torch_dataset([*quick(data, "unused", cache), LAYOUT], "test", configs=9)
    assert len(test["choices"]) == 25


def test_tensorboard_gets_the_curves_of_new_and_of_cached_members(data, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    overrides = [*quick(data, tmp_path, tmp_path / "cache"), LAYOUT, "rerank=none"]
    for _ in range(2):
        said = succeed("run", *overrides, "logger=tensorboard").err
    curve, folders = pipeline.read_run(tmp_path)["curves"], list(tmp_path.glob("tensorboard/*/*"))
    assert "from the cache: ingest, prune, featurize, train" in said and len(folders) == 2
    for folder in folders:
        read = events.EventAccumulator(str(folder)).Reload()
        for name in ("loss", "valid_score"):
            logged = [(each.step, each.value) for each in read.Scalars(name)]
            np.testing.assert_allclose(logged, curve[["step", name]].dropna(), rtol=1e-6)


def test_a_forked_child_scores_after_its_parent_has(run, tmp_path):
    path = save(tmp_path / "graph.npz", layout_arrays(configs=300, tied=False, sites=110))
    script = f"""
import multiprocessing, numpy, pipeline, torch
torch.set_num_threads(2)
bundle = pipeline.load({str(run.out)!r})
score = lambda: bundle.score({str(path)!r})
def in_child(_):
    return score()
expected = score()
with multiprocessing.get_context("fork").Pool(2) as pool:
    for found in pool.map_async(in_child, range(2)).get(60):
        assert numpy.corrcoef(found, expected)[0, 1] > 0.999
"""
    subprocess.run([sys.executable, "-c", script], check=True)


JUNK = [None, -1, 1.5, float("nan"), "a\0", "x" * 999, b"x", [[1], 2], {1: 2}, np.zeros((2, 2))]
JUNK += [np.array(1), object(), torch.ones(2, requires_grad=True)]


def test_any_wrong_argument_raises_an_input_error(run, data):
    path = data / "npz/layout/xla/default/valid/held.out.npz"
    bundle, graph = pipeline.load(run.out), pipeline.read_graph(path)
    model, arrays = bundle.cost_model(graph), dict(np.load(path))
    config = arrays["node_config_feat"][:1]
    calls = [
        (pipeline.load, {"bundle": run.out, "device": "cpu", "memory_mb": 9, "plugins": []}),
        (pipeline.read_graph, {"path": path}),
        (pipeline.to_networkx, {"graph": graph, "hops": 1, "link": False}),
        (pipeline.list_graphs, {"root": data}),
        (pipeline.read_run, {"folder": run.out, "predictions": False}),
        (pipeline.read_sweep, {"folder": None}),
        (pipeline.run, {"overrides": None}),
        (pipeline.cv, {"overrides": None}),
        (pipeline.torch_dataset, {"overrides": ["seed=-1"], "split": "test", "configs": 9}),
        (bundle.score, {"graph": graph, "collection": None}),
        (
            lambda **given: bundle.score(given),
            {k: v for k, v in arrays.items() if "split" not in k},
        ),
        (bundle.cost_model, {"graph": graph, "history": False, "collection": None, "seed": 0}),
        (model.predict, {"configs": config}),
        (model.uncertainty, {"configs": config}),
        (model.update, {"configs": config, "runtimes": [1]}),
        (model.propose, {"n": 1, "among": None, "short": False}),
        (model.explain, {"config": 0, "against": None}),
        (model.describe, {"config": 0}),
        (model.afresh, {"seed": 0}),
    ]
    accepted = set()
    for function, good in calls:
        for name, junk in itertools.product(good, JUNK):
            with contextlib.suppress(InputError):
                function(**good | {name: junk})
                accepted.add(f"{name}={junk}")
    assert accepted == {
        *(f"{name}=None" for name in ("hops", "collection", "among", "against")),
        *("memory_mb=1.5", "edge_index=[[0. 0.]\n [0. 0.]]", "config=1", "against=1"),
        *("configs=1", "among=1", "runtimes=1", "runtimes=1.5", "runtimes=nan"),  # of one config
        # A numpy scalar counts as the number that it holds.
        *(f"{name}=1" for name in "link memory_mb seed short hops history n predictions".split()),
    }
