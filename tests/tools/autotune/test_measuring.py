import signal
import time

import psutil
import pytest

import pipeline
from pipeline.tools.autotune.measuring import Command, MeasurementError


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (b"#!/bin/sh\r\necho 1\r\n", "CRLF"),
        (b"echo 1\n", "#!/bin/sh"),
        (b"#!/no/such\n", "interpreter"),
    ],
)
def test_a_script_that_cannot_start_is_told_why(script, cause, tmp_path):
    (path := tmp_path / "measure").write_bytes(script)
    path.chmod(0o755)
    with pytest.raises(pipeline.InputError, match=cause):
        Command([str(path)], 9).measure(tmp_path)


@pytest.mark.parametrize("name", ["TERM", "HUP"])
def test_a_signal_to_the_search_ends_its_command(name, tmp_path):
    previous = signal.signal(number := signal.Signals[f"SIG{name}"], signal.SIG_DFL)
    script = f'echo $$ > "$0"; sleep 0.3; kill -{name} $PPID; exec sleep 60'
    with pytest.raises(SystemExit):
        Command(["sh", "-c", script], 30).measure(tmp_path / "pid")
    assert signal.signal(number, previous) == signal.SIG_DFL
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("printed", ["", "nan", "inf", "-1", "0", "12 ms"])
def test_output_that_is_no_positive_number_fails_the_trial(printed, tmp_path):
    with pytest.raises(MeasurementError, match="not a positive number"):
        Command(["sh", "-c", f"echo {printed}"], 9).measure(tmp_path)


def test_a_timeout_kills_the_commands_children(tmp_path):
    with pytest.raises(MeasurementError, match=r"over 0\.5 s"):
        Command(["sh", "-c", 'sleep 60 & echo $! > "$0"; wait'], 0.5).measure(tmp_path / "pid")
    time.sleep(0.2)
    child = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
