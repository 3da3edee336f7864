"""Against a real Ray. `test_ray.py` runs these in a network namespace that has only loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import psutil
import pytest
import ray
import torch
from ray.cluster_utils import Cluster

import pipeline
from pipeline.engine.cluster import Cluster as Executor
from pipeline.support.processes import Demand
from tests.conftest import fail, quick, succeed
from tests.engine.test_interruptions import LONGER, results, start, wait_for

assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray probes outside addresses"

NODE = {"num_cpus": 1, "memory": 2**32, "object_store_memory": 2**27}


def test_a_private_ray_listens_on_loopback_alone():
    executor = Executor(None, 1)
    try:
        listening = {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN"}
    finally:
        executor.close(kill=False)
    assert listening and {ip.removeprefix("::ffff:") for ip in listening} <= {"127.0.0.1", "::1"}
    assert not ray.is_initialized()


@pytest.fixture(scope="module")
def cluster():
    """A head without CPUs, and two nodes with one each."""
    head = NODE | {"num_cpus": 0, "include_dashboard": False}
    started = Cluster(initialize_head=True, head_node_args=head)
    started.add_node(**NODE)
    started.add_node(**NODE)
    yield started
    started.shutdown()


def on(cluster):
    return ["executor=ray", f"executor.address={cluster.address}"]


def test_a_run_that_loses_a_node_in_training_ends_as_a_local_one(cluster, data, tmp_path):
    def kill_a_node():
        while len(list(tmp_path.glob("cache/train/*.checkpoint"))) < 2:  # so both nodes train
            time.sleep(0.005)
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

    threading.Thread(target=kill_a_node, daemon=True).start()
    longer = [*LONGER, "train.folds=3"]  # so that one node still trains when the other has started
    said = succeed("run", *quick(data, tmp_path / "ray", tmp_path / "cache"), *longer, *on(cluster))
    assert len(cluster.worker_nodes) == 1 and "resuming after step" in said.out + said.err
    succeed("run", *quick(data, tmp_path / "local", tmp_path / "own"), *longer)
    assert results(tmp_path / "ray") == results(tmp_path / "local")


def test_a_forecast_counts_the_cluster_and_a_task_that_fits_no_node_is_refused(
    cluster, data, cache, tmp_path
):
    arguments = [*quick(data, tmp_path, cache), "collections=[tile:xla]", *on(cluster)]
    said = succeed("run", *arguments, "dry_run=true", "time_limit=1h")
    assert f"or {len(cluster.worker_nodes)} networks" in said.err and "on the cluster" in said.out
    assert "no node of the cluster has 1 CPUs, a GPU" in fail("run", *arguments, "device=cuda")


def test_a_gpu_that_torch_cannot_use_is_passed_over(cluster, data, cache, tmp_path):
    """Ray counts an Apple GPU, say. Such a node still counts after an autoscaler has removed it."""
    node = cluster.add_node(**NODE, num_gpus=1)
    arguments = [*quick(data, tmp_path, cache), "collections=[tile:xla]", *on(cluster)]
    said = succeed("run", *arguments, "device=auto", "member=99")  # it says where, and trains none
    assert ("on the CPU" in said.err) == (not torch.cuda.is_available())
    executor = Executor(cluster.address, None)
    try:
        cluster.remove_node(node)
        assert executor.side_by_side(Demand(gpus=0.5)) == 1
    finally:
        executor.close(kill=False)


def test_ctrl_c_cancels_the_tasks(cluster, data, tmp_path):
    process = start(data, tmp_path, "train.steps=10000000", *on(cluster))
    wait_for(process, tmp_path, "cache/train/*.checkpoint")
    os.killpg(process.pid, signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "Traceback" not in said, said
    for lock in tmp_path.glob("cache/train/*.lock"):  # a task holds its lock while it lives
        subprocess.run(["flock", "--timeout", "30", lock, "true"], check=True)


def test_a_sweep_runs_through_the_ray_launcher(cluster, data, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_ray_launcher")
    overrides = [*quick(data, tmp_path / "out", tmp_path / "cache"), "collections=[tile:xla]"]
    joins = "launcher=ray", f"hydra.launcher.ray.init.address={cluster.address}"
    try:
        succeed("run", "-m", *overrides, *joins, "until=ingest", "seed=0,1")
    finally:
        ray.shutdown()
    jobs = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("out/*/job.json"))]
    assert [(job["seed"], job["status"]) for job in jobs] == [(0, "done"), (1, "done")]


def test_a_node_with_other_code_is_named_before_any_work(cluster, data, tmp_path, monkeypatch):
    theirs = shutil.copytree(Path(pipeline.__file__).parent, tmp_path / "theirs/pipeline")
    with (theirs / "graph/prune.py").open("a") as source:
        source.write("HOPS = 2\n")
    with monkeypatch.context() as patched:
        patched.setenv("PYTHONPATH", str(theirs.parent))
        node = cluster.add_node(**NODE)
    monkeypatch.chdir(tmp_path)  # Ray puts the driver's folder first on its workers' path
    said = fail("run", *quick(data, tmp_path / "out", tmp_path / "cache"), *on(cluster))
    assert f"({node.node_id[:8]}): its code differs in pipeline.graph.prune" in said
    assert said.count("differs") == 1 and not (tmp_path / "cache/ingest").exists()
