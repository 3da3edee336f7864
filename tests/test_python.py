import subprocess
import sys

import hydra
import numpy as np
import pytest
import torch

import pipeline
from pipeline import InputError
from tests.conftest import quick, succeed

LAYOUT = "collections=[layout:xla:default]"


def test_a_script_needs_no_main_guard_and_keeps_its_state(run, data, tmp_path):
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
    assert "train: reused" in said and len(folders) == 2
    for folder in folders:
        read = events.EventAccumulator(str(folder)).Reload()
        for name in ("loss", "valid_score"):
            logged = [(each.step, each.value) for each in read.Scalars(name)]
            np.testing.assert_allclose(logged, curve[["step", name]].dropna(), rtol=1e-6)
