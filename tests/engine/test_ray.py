import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.engine import nodes
from pipeline.support import plugins
from tests.conftest import fail, quick

ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def test_on_a_real_ray(tmp_path):
    pytest.importorskip("ray")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs a network namespace, since Ray probes outside addresses by itself")
    inner = [sys.executable, "-m", "pytest", "-x", str(Path(__file__).with_name("on_ray.py"))]
    environment = os.environ | {
        "HOME": str(tmp_path),  # Ray keeps a token there
        "RAY_worker_niceness": "0",  # or its workers get only the time that other tests leave
    }
    subprocess.run([*ISOLATED, *inner], check=True, env=environment, timeout=600)


def test_what_differs_on_a_node_is_named(tmp_path, monkeypatch):
    (graph := tmp_path / "graph.npz").write_text("whole")
    (source := tmp_path / "everywhere.py").write_text("def node_columns(nodes): ...")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_allowed", {})
    plugins.allow_plugin("everywhere")
    with nodes.open_node_comparison([graph], tmp_path / "cache") as differences:
        assert differences() == []
        graph.write_text("cut")
        source.write_text("")
        (tmp_path / "cache").rename(tmp_path / "unshared")
        monkeypatch.setattr(nodes, "version", lambda name: "0.1+cpu")
        said = "\n".join(differences())
    for difference in (
        "graph.npz",
        "cache is not shared",
        "torch 0.1, and",
        "everywhere.py is missing",
    ):
        assert difference in said


def test_settings_that_do_not_go_together_are_refused(data, tmp_path):
    pytest.importorskip("ray")
    arguments = quick(data, tmp_path, tmp_path / "cache")
    assert "needs executor=ray" in fail("run", *arguments, "executor.address=head:6379")
    assert "Ray assigns the GPUs" in fail("run", *arguments, "executor=ray", "device=cuda:1")
