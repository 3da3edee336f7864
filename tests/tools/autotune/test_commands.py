import json
import shlex
import signal
import sys
import time

import numpy as np
import psutil
import pytest
from filelock import FileLock

import pipeline
from pipeline.demo import programs
from pipeline.tools.autotune.measuring import Command, MeasurementError
from tests.builders import layout_arrays, save, tile_arrays, with_configs
from tests.conftest import fail, succeed

# The second trial fails, and the others take as long as their config's sum says.
MACHINE = """
import pathlib, sys, numpy
calls = pathlib.Path(sys.argv[1])
calls.write_text(calls.read_text() + "x" if calls.exists() else "x")
(config,) = numpy.load(sys.argv[2])["node_config_feat"]
print("compiling")
sys.exit("no luck") if calls.read_text() == "xx" else print(1000 + config.sum())
"""


@pytest.fixture
def graph(tmp_path):
    return save(tmp_path / "a graph.npz", layout_arrays(7, configs=200, family=programs.cnn))


def logged(out):
    return [json.loads(line) for line in (out / "measurements.jsonl").read_text().splitlines()][1:]


def test_a_search_survives_a_failure_and_resumes(run, graph, tmp_path):
    out, calls = tmp_path / "it's $out", tmp_path / "the calls"
    measure = shlex.join([sys.executable, "-c", MACHINE, str(calls)])
    command = ["search", run.out, graph, "--measure", measure, "-o", out, "--budget"]
    assert "trial 2 of 3 failed: it exited with 1: 'no luck'" in succeed(*command, 3).err
    with (out / "measurements.jsonl").open("a") as log:
        log.write('{"config": [1, 0')  # as a kill leaves it
    said = succeed(*command, 5)
    assert "resuming after 3" in said.err and "free" in said.out and calls.read_text() == "x" * 5
    assert len({str(each["config"]) for each in logged(out)}) == 5
    best = pipeline.read_graph(out / "best.npz")
    fastest = min(each["runtime"] or np.inf for each in logged(out))
    assert best.runtime[0] == fastest == 1000 + best.configs.expand().sum()
    assert (out / "progress.png").read_bytes().startswith(b"\x89PNG") and (
        out / "best.csv"
    ).exists()


@pytest.mark.parametrize("arrays", [layout_arrays(7, configs=30), tile_arrays(7, configs=30)])
def test_a_replay_that_resumes_goes_as_an_unbroken_one(run, arrays, tmp_path):
    command = ["search", run.out, save(tmp_path / "a.npz", arrays), "--replay", "--budget"]
    succeed(*command, 4, "-o", tmp_path / "broken")
    for out in ("broken", "whole"):
        assert "nothing left to measure" in succeed(*command, 99, "-o", tmp_path / out).err
    assert logged(tmp_path / "broken") == logged(tmp_path / "whole")
    best = pipeline.read_graph(tmp_path / "whole/best.npz").runtime[0]
    assert best == pytest.approx(np.nanmin(pipeline.read_graph(arrays).runtime), rel=0.03)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace(b"\n", b"\n\n"),
    ],
)
def test_a_log_that_an_editor_saved_still_resumes(run, change, tmp_path):
    graph, log = save(tmp_path / "a.npz", tile_arrays(7)), tmp_path / "measurements.jsonl"
    command = ["search", run.out, graph, "--replay", "-o", tmp_path, "--budget"]
    succeed(*command, 2)
    log.write_bytes(change(log.read_bytes()))
    assert "resuming after 2" in succeed(*command, 3).err
    assert "resuming after 3" in succeed(*command, 3).err


def test_searches_that_cannot_work(run, graph, tmp_path):
    def search(path, *flags):
        return ["search", run.out, path, "--budget", 2, "-o", tmp_path / "out", *flags]

    assert "No shell is involved" in fail(*search(graph, "--measure", "A=1 nonesuch | tail"))
    unmeasured = save(tmp_path / "b.npz", layout_arrays(7) | {"config_runtime": [0] * 40})
    assert "needs a file with runtimes" in fail(*search(unmeasured, "--replay"))
    assert "none of the 2 trials" in fail(*search(graph, "--measure", "false"))
    kept = logged(tmp_path / "out")
    assert "another source of runtimes" in fail(*search(graph, "--replay"))
    other = save(tmp_path / "c.npz", with_configs(layout_arrays(8), [0, 1]))
    assert "another graph" in fail(*search(other, "--measure", "false"))
    with FileLock(tmp_path / "out/.lock"):
        assert "another run is writing" in fail(*search(graph, "--measure", "false"))
    assert logged(tmp_path / "out") == kept
    with (tmp_path / "out/measurements.jsonl").open("a") as log:
        log.write("oops\n")
    assert "line 4 is damaged" in fail(*search(graph, "--measure", "false"))


@pytest.mark.parametrize(
    "line", ['"runtime": true', '"runtime": "1"', '"config": [99]', '"config": "a"']
)
def test_a_bad_line_of_the_log_is_named(graph, line, tmp_path):
    command = [
        "search",
        "prior",
        graph,
        "--measure",
        "sh -c 'echo 1'",
        "--budget",
        1,
        "-o",
        tmp_path,
    ]
    succeed(*command)
    with (tmp_path / "measurements.jsonl").open("a") as log:
        log.write(json.dumps(logged(tmp_path)[0] | json.loads(f"{{{line}}}")) + "\n")
    assert "measurements.jsonl, line 3" in fail(*command)


def test_a_mended_command_goes_as_a_fresh_search(graph, tmp_path):
    def search(script, out):
        measure = f"sh -c '{script}'"
        return ["search", "prior", graph, "--measure", measure, "--budget", 5, "-o", tmp_path / out]

    assert "none of the 3 trials" in fail(*search("false", "mended"))
    for out in ("mended", "fresh"):
        succeed(*search("echo 1", out))
    assert logged(tmp_path / "mended") == logged(tmp_path / "fresh")
    assert len(logged(tmp_path / "mended/earlier/1")) == 3


@pytest.mark.parametrize(("runtime", "resumes"), [("1.01", True), ("1000", False)])
@pytest.mark.parametrize("is_old_log", [False, True])
def test_a_changed_command_is_checked_against_the_log(
    runtime, resumes, is_old_log, graph, tmp_path
):
    (script := tmp_path / "time.sh").write_text("echo 1")
    command = ["search", "prior", graph, "--measure", f"sh {script}", "-o", tmp_path, "--budget"]
    succeed(*command, 4)
    if is_old_log:
        header, trials = (log := tmp_path / "measurements.jsonl").read_text().split("\n", 1)
        log.write_text(header.partition(', "command"')[0] + "}\n" + trials)
    script.write_text(f"echo {runtime}")
    assert ("resuming after 4" in succeed(*command, 5).err) == resumes
    assert [each["runtime"] for each in logged(tmp_path)][3:] == [
        1 if resumes else 1000,
        float(runtime),
    ]
    assert resumes or len(logged(tmp_path / "earlier/1")) == 4
    assert "measured again" not in succeed(*command, 6).err


def test_row_numbers_stand_for_configs_and_a_proposal_changes_few_groups():
    arrays = layout_arrays(7, tied=False)
    by_row, by_config = (pipeline.load("prior").cost_model(arrays) for _ in range(2))
    rows, runtimes = [3, 0, 7], arrays["config_runtime"][[3, 0, 7]]
    by_row.update(rows, runtimes)
    by_config.update(configs := arrays["node_config_feat"][rows], runtimes)
    np.testing.assert_array_equal(by_row.predict(rows), by_config.predict(configs))
    np.testing.assert_array_equal(by_row.uncertainty(3), by_config.uncertainty(configs[:1]))
    proposed = by_row.propose(8, short=True)
    assert proposed.shape[1] > 15 and (proposed[:, None] != proposed).sum(axis=2).max() <= 2 * 6


def test_a_search_destroys_no_input_and_checks_what_it_replays(tmp_path):
    def search(name):
        return ["search", "prior", tmp_path / name, "--replay", "--budget", 2, "-o", tmp_path]

    arrays = tile_arrays(7)
    before = [save(tmp_path / name, arrays).read_bytes() for name in ("trial.npz", "best.npz")]
    assert "is one of the inputs" in fail(*search("best.npz"))
    succeed(*search("trial.npz"))
    assert [
        (tmp_path / name).read_bytes() for name in ("trial.npz", "earlier/1/best.npz")
    ] == before
    save(tmp_path / "trial.npz", arrays | {"config_runtime": arrays["config_runtime"] + 9})
    assert "has another runtime now" in fail(*search("trial.npz"))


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
def test_what_is_no_runtime(printed, tmp_path):
    with pytest.raises(MeasurementError, match="not a positive number"):
        Command(["sh", "-c", f"echo {printed}"], 9).measure(tmp_path)


def test_a_timeout_kills_the_commands_children(tmp_path):
    with pytest.raises(MeasurementError, match=r"over 0\.5 s"):
        Command(["sh", "-c", 'sleep 60 & echo $! > "$0"; wait'], 0.5).measure(tmp_path / "pid")
    time.sleep(0.2)
    child = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_explain_takes_its_sizes_from_the_files_runtimes(tmp_path):
    arrays = layout_arrays(7, configs=200, family=programs.cnn)
    runtime = 1e9 * (arrays["config_runtime"] / arrays["config_runtime"].min()) ** 0.02
    path, slow = save(tmp_path / "a.npz", arrays | {"config_runtime": runtime}), runtime.argmax()
    told = json.loads(succeed("explain", "prior", path, "--config", slow, "--json").out)
    guessed, _, _ = pipeline.load("prior").cost_model(path).difference(slow)
    assert told["from_measurements"] and guessed > 10 * told["measured_percent"]
    assert told["percent"] == pytest.approx(told["measured_percent"], rel=0.5)


def test_explain(run, graph):
    command = ["explain", run.out, graph, "--config", 3]
    told = json.loads(succeed(*command, "--against", 4, "--json").out)
    assert told["percent"] == pytest.approx(sum(row["percent"] for row in told["rows"]))
    assert {"node", "operation", "shape", "layout", "padding", "percent"} <= set(told["rows"][0])
    assert "slower than the predicted best" in succeed(*command).out
    assert "0.00 %" in succeed(*command, "--against", 3).out
    assert "has the configs 0 to 199" in fail("explain", run.out, graph, "--config", -1)
