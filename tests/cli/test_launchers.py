import json
import os
import subprocess
import sys
from pathlib import Path

import hydra
import pipeline.conf
import pytest
import torch
from omegaconf import OmegaConf

import pipeline.cli.hydra_commands
from tests.conftest import quick, succeed

VISIBLE = "CUDA_VISIBLE_DEVICES"


def test_members_fan_out_and_a_last_run_finds_them(data, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    overrides = [
        *quick(data, tmp_path / "out", tmp_path / "cache"),
        "collections=[layout:xla:default]",
        *("train.steps=2", "train.seeds=2", "rerank=none"),
    ]
    command = [sys.executable, "-m", "pipeline", "run", "-m", *overrides]
    subprocess.run([*command, "launcher=joblib", "member=range(2)"], check=True)
    jobs = [json.loads(path.read_text()) for path in tmp_path.glob("out/*/job.json")]
    assert [job["stages"]["train"]["computed"] for job in jobs] == [1, 1]
    assert sum(job["stages"]["ingest"]["computed"] for job in jobs) == 6  # each file once
    assert "from the cache: ingest, prune, featurize, train" in succeed("run", *overrides).err


def launcher_config(launcher, *overrides):
    """Our file alone, resolved, so that it needs no launcher to be installed."""
    own = OmegaConf.load(Path(pipeline.conf.__file__).parent / f"launcher/{launcher}.yaml")
    merged = OmegaConf.merge(own, OmegaConf.from_dotlist(["train.threads=1", *overrides]))
    return OmegaConf.to_container(merged.hydra.launcher, resolve=True)


@pytest.mark.parametrize(
    ("device", "gpus", "asked"),
    [("cuda", 0, 1), ("auto", 2, 1), ("auto", 0, None), ("cpu", 2, None)],
)
def test_cluster_jobs_ask_for_a_gpu_if_they_will_use_one(device, gpus, asked, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90"])
    assert launcher_config("slurm", f"device={device}")["gpus_per_node"] == asked
    assert launcher_config("ray", f"device={device}")["ray"]["remote"]["num_gpus"] == asked


def test_the_slurm_config_composes():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    assert "SlurmLauncher" in succeed("run", "launcher=slurm", "--cfg", "hydra").out
    with hydra.initialize_config_module("pipeline.conf", version_base="1.3"):
        composed = hydra.compose("run", ["launcher=slurm", "device=cuda"], return_hydra_config=True)
    assert composed.hydra.launcher.gpus_per_node == 1


@pytest.mark.parametrize("visible", ["2,3", None])
def test_a_local_submitit_job_runs_and_sees_the_gpus_that_the_user_does(visible, data, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    environment = {key: value for key, value in os.environ.items() if key != VISIBLE}
    overrides = [*quick(data, tmp_path / "out", "unused"), "until=ingest"]
    overrides.append(f"cache=${{oc.env:{VISIBLE},all}}")  # the job names its cache for what it sees
    subprocess.run(
        [sys.executable, "-m", "pipeline", "run", "-m", "launcher=submitit_local", *overrides],
        env=environment | ({VISIBLE: visible} if visible else {}),
        cwd=tmp_path,
        check=True,
    )
    assert json.loads((tmp_path / "out/0/job.json").read_text())["status"] == "done"
    assert (tmp_path / (visible or "all") / "ingest").is_dir()
