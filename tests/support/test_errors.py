import errno
import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch

from tests.conftest import CASES, fail, quick

FULL = CASES / "short_row/full.csv"


def test_a_read_only_folder_is_named(data, tmp_path):
    # Root may write anywhere, unless it gives that up.
    modest = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    if modest and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to meet a read-only folder")
    (out := tmp_path / "out").mkdir(0o555)
    for named, *arguments in [
        (out / "a.csv", "blend", FULL, "-o", out / "a.csv"),
        (out, "run", *quick(data, out, tmp_path / "cache")),
    ]:
        command = [*modest, sys.executable, "-m", "pipeline", *arguments]
        said = subprocess.run(command, capture_output=True, text=True).stderr
        assert said.startswith(f"error: {named}: Permission denied; check its permissions")


@pytest.mark.parametrize("allocate", [np.empty, torch.empty, bytes])
@pytest.mark.parametrize("command", ["rank", "run", "convert"])
def test_out_of_memory_gives_one_message(run, data, tmp_path, monkeypatch, allocate, command):
    for module in ("npz", "protobuf"):
        target = f"pipeline.formats.{module}.graph_from_arrays"
        monkeypatch.setattr(target, lambda *_: allocate(2**58))
    arguments = {
        "rank": [run.out, data, "-o", tmp_path / "a"],
        "run": quick(data, tmp_path, tmp_path),
        "convert": [CASES / "xz/m.hlo.pb", "-o", tmp_path],
    }
    remedy = {"rank": "Lower --memory-mb", "run": "Lower workers", "convert": "Close other"}
    said = fail(command, *arguments[command])
    assert said.startswith(f"error: there is not enough memory. {remedy[command]}")


def test_an_error_without_a_file_blames_none(data, tmp_path, monkeypatch):
    failing = mock.Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented"))
    monkeypatch.setattr("pipeline.stages.ingest.write_records", failing)
    said = fail("run", *quick(data, tmp_path, tmp_path / "cache"))
    assert said.endswith("error: a system call failed: Function not implemented")
