import json
import shlex
import sys

import numpy as np
import pytest
from filelock import FileLock

import pipeline
from tests.builders import layout_arrays, save, tile_arrays, with_configs
from tests.conftest import fail, succeed
from tests.formats.test_protobuf import ATTENTION

# The second trial fails, and the others take as long as their config's sum says.
MACHINE = """
import pathlib, sys, numpy
calls = pathlib.Path(sys.argv[1])
calls.write_text(calls.read_text() + "x" if calls.exists() else "x")
(config,) = numpy.load(sys.argv[2])["node_config_feat"]
print("compiling")
sys.exit("no luck") if calls.read_text() == "xx" else print(1000 + config.sum())
"""


def logged(out):
    return [json.loads(line) for line in (out / "measurements.jsonl").read_text().splitlines()][1:]


def test_a_search_survives_a_failure_and_resumes(run, graph, tmp_path):
    out, calls = tmp_path / "it's $out", tmp_path / "the calls"
    measure = shlex.join([sys.executable, "-c", MACHINE, str(calls)])
    command = ["search", run.out, graph, "--measure", measure, "-o", out, "--budget"]
    assert "trial 2 of 3 failed: it exited with 1: 'no luck'" in succeed(*command, 3).err
    with (out / "measurements.jsonl").open("a") as log:
        log.write('{"config": [1, 0')  # as a kill leaves it
    result = succeed(*command, 5)
    assert (
        "resuming after 3" in result.err and "free" in result.out and calls.read_text() == "x" * 5
    )
    assert len({str(trial["config"]) for trial in logged(out)}) == 5
    best = pipeline.read_graph(out / "best.npz")
    fastest = min(trial["runtime"] or np.inf for trial in logged(out))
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


def test_a_search_that_cannot_work_says_why(run, graph, tmp_path):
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
    assert [trial["runtime"] for trial in logged(tmp_path)][3:] == [
        1 if resumes else 1000,
        float(runtime),
    ]
    assert resumes or len(logged(tmp_path / "earlier/1")) == 4
    assert "measured again" not in succeed(*command, 6).err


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


def test_a_search_measures_the_compilers_choice_first(tmp_path):
    free_slots = """sh -c 'grep -c null "${0%.npz}.json"'"""
    result = succeed(
        "search", "prior", ATTENTION, "--measure", free_slots, "--budget", 3, "-o", tmp_path
    )
    sites = len(pipeline.candidates(ATTENTION, 1).configs.nodes)
    best = (tmp_path / "best.json").read_text().count("null")
    assert (
        f"own choice takes {3 * sites}, which is {100 * (3 * sites / best - 1):.2f} %" in result.out
    )
    assert f"trial 1 of 3: {3 * sites}," in result.err
