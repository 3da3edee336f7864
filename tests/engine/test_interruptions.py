"""Real kills, of real processes."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from functools import partial

import psutil
import pytest

from pipeline.bundle.folder import read_bundle
from pipeline.engine.executor import Call
from pipeline.engine.local import Workers
from pipeline.support.errors import InputError
from pipeline.support.processes import Demand
from tests.conftest import quick, succeed

LONGER = ["collections=[layout:xla:default]", "train.steps=80", "checkpoint_seconds=0.1"]


def start(data, folder, *overrides, **options):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    arguments = ["run", *quick(data, folder / "out", folder / "cache"), *LONGER, *overrides]
    command = [sys.executable, "-m", "pipeline", *arguments]
    return psutil.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, **options
    )


def wait_for(process, folder, pattern):
    while not any(folder.glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def results(out):
    return (out / "submission.csv").read_bytes(), read_bundle(out)


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    succeed("run", *quick(data, folder / "out", folder / "cache"), *LONGER)
    return results(folder / "out")


def test_a_run_killed_again_and_again_ends_as_an_undisturbed_one(data, run, undisturbed, tmp_path):
    shutil.copytree(run.out, tmp_path / "out")
    for pattern, kill, workers, memory in [
        ("cache/ingest/*.draft", signal.SIGKILL, 1, 400),
        ("cache/train/*.checkpoint", signal.SIGKILL, 2, 400),
        ("cache/train/*[0-9a-f]/checksums.json", signal.SIGINT, 2, 200),
        ("cache/rerank/*[0-9a-f]/checksums.json", signal.SIGKILL, 1, 100),
    ]:
        process = start(data, tmp_path, f"workers={workers}", f"memory_mb={memory}")
        wait_for(process, tmp_path, pattern)
        if kill == signal.SIGINT:
            os.killpg(process.pid, kill)  # as a terminal does
        else:
            process.send_signal(kill)
        said = process.communicate(timeout=60)[1]  # returns only once no child holds the pipe
        assert results(tmp_path / "out") == results(run.out)
        if kill == signal.SIGINT:
            assert (
                "resuming after step" in said and "interrupted" in said and "Traceback" not in said
            )
    said = succeed("run", *quick(data, tmp_path / "out", tmp_path / "cache"), *LONGER).err
    assert "reused from the cache: ingest, prune, featurize, train" in said
    assert results(tmp_path / "out") == undisturbed


@pytest.mark.parametrize(
    ("workers", "pattern", "endless"),
    [
        (2, "out/job.json", "train.steps=10000000"),
        (1, "cache/rerank/*.draft", "rerank.trees=10000000"),
        (2, "cache/rerank/*.draft", "rerank.trees=10000000"),
    ],
)
def test_ctrl_c_ends_an_endless_task_and_every_process(data, tmp_path, workers, pattern, endless):
    if "rerank" in pattern:  # here, where torch is loaded already
        places = quick(data, tmp_path / "out", tmp_path / "cache")
        succeed("run", *places, *LONGER, "train.steps=2", "until=predict")
    process = start(data, tmp_path, f"workers={workers}", "train.steps=2", endless)
    wait_for(process, tmp_path, pattern)
    wanted = 1 + workers if "rerank" in pattern and workers > 1 else 1  # LightGBM has one more
    while process.poll() is None:  # until the process that is hardest to stop is there
        with suppress(psutil.Error):
            children = process.children(recursive=True)
            if sum("LokyProcess" in " ".join(c.cmdline()) for c in children) >= wanted:
                break
    os.killpg(process.pid, signal.SIGINT)
    try:
        said = process.communicate(timeout=60)[1]  # returns only once no child holds the pipe
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 130 and "Traceback" not in said, said


def test_a_worker_that_is_killed_gets_advice():
    fatal = partial(signal.raise_signal, signal.SIGKILL)
    workers = Workers(2)
    with pytest.raises(InputError, match="Lower workers or memory_mb"):
        list(workers.results(deque([Call(fatal, Demand()), Call(fatal, Demand())])))
    workers.close(kill=True)


def test_a_full_disk_gets_a_message_and_loses_nothing(data, undisturbed, tmp_path):
    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    process = start(data, tmp_path, preexec_fn=small_files_only)
    said = process.communicate()[1]
    assert process.returncode == 1 and "free some disk space" in said and "Traceback" not in said
    succeed("run", *quick(data, tmp_path / "out", tmp_path / "cache"), *LONGER)
    assert results(tmp_path / "out") == undisturbed


def test_the_first_worker_of_a_process_starts_with_ctrl_c_blocked():
    program = """
import signal
from pipeline.support.processes import hold_interrupts, process_pool
with hold_interrupts():
    blocked = process_pool(1, {}, int).submit(signal.pthread_sigmask, signal.SIG_BLOCK, [])
print(signal.SIGINT in blocked.result())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"
