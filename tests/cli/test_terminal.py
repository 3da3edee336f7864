import os
import pty
import subprocess
import sys

import pytest

from tests.conftest import CASES


@pytest.mark.parametrize("open_ends", [pty.openpty, os.pipe])
def test_a_closed_terminal_or_pipe_ends_no_command(open_ends):
    reader, writer = open_ends()
    os.close(reader)
    case = CASES / "ten_indices"  # checking it prints to both streams
    command = [sys.executable, "-m", "pipeline", "check", case / "ten.csv", "--data", case / "data"]
    ended = subprocess.run(command, stdout=writer, stderr=writer)
    os.close(writer)
    assert ended.returncode == 0
