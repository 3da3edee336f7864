import json
import os
import subprocess
import sys

import pytest

from tests.conftest import quick, succeed

# Keeps Ray's cluster on loopback, and keeps it from reporting usage.
RAY_AT_HOME = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", "ray"])
def test_members_fan_out_and_a_last_run_finds_them(launcher, data, tmp_path):
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.split('_')[0]}_launcher")
    overrides = [
        *quick(data, tmp_path / "out", tmp_path / "cache"),
        "collections=[layout:xla:default]",
    ]
    # Without a cluster config in its home, Ray asks the clouds' metadata addresses where it runs.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = os.environ | RAY_AT_HOME | {"HOME": str(tmp_path)}
    local = ["+hydra.launcher.ray.init.include_dashboard=false"] * (launcher == "ray")
    command = [sys.executable, "-m", "pipeline", "run", "-m", *overrides, *local]
    subprocess.run(
        [*command, f"launcher={launcher}", "member=range(3)"],
        check=True,
        env=environment,
    )
    jobs = [json.loads(path.read_text()) for path in tmp_path.glob("out/*/job.json")]
    assert [job["stages"]["train"]["computed"] for job in jobs] == [1, 1, 1]
    assert sum(job["stages"]["ingest"]["computed"] for job in jobs) == 6  # each file once
    assert "train: reused from the cache" in succeed("run", *overrides).err


def test_the_slurm_config_composes():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    assert "SlurmLauncher" in succeed("run", "launcher=slurm", "--cfg", "hydra").out
