import json
import re
import shlex
from itertools import count

import numpy as np
import pytest
from filelock import FileLock

import pipeline
from pipeline.tools.autotune.measuring import Command, MeasurementError
from tests.builders import layout_arrays, save, tile_arrays, with_configs
from tests.conftest import fail, succeed
from tests.formats.test_protobuf import ATTENTION

# The second trial fails, and the others take longer with each free layout.
MACHINE = """
printf x >> "$0"
echo compiling
[ "$(cat "$0")" = xx ] && echo no luck >&2 && exit 1
echo $((1000 + $(grep -c 'operand_1": null' "${1%.npz}.json")))
"""


def logged(out):
    return [json.loads(line) for line in (out / "measurements.jsonl").read_text().splitlines()][1:]


def test_a_search_survives_a_failure_and_resumes(run, graph, tmp_path):
    out, calls = tmp_path / "it's $out", tmp_path / "the calls"
    measure = shlex.join(["sh", "-c", MACHINE, str(calls)])
    command = ["search", run.out, graph, "--measure", measure, "-o", out, "--budget"]
    assert "trial 2 of 3 failed: it exited with 1: 'no luck'" in succeed(*command, 3).err
    with (out / "measurements.jsonl").open("a") as log:
        log.write('{"config": [1, 0')  # as a kill leaves it
    result = succeed(*command, 5)
    assert "resuming after 3" in result.err and "free" in result.out
    assert len({str(trial["config"]) for trial in logged(out)}) == 5
    best = pipeline.read_graph(out / "best.npz")
    fastest = min(trial["runtime"] or np.inf for trial in logged(out))
    assert best.runtime[0] == fastest == 1000 + (best.configs.expand()[0, :, 12] < 0).sum()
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


@pytest.fixture
def search_with(tmp_path, monkeypatch):
    """Search one small program with a command that prints `runtime(number of free layouts)`."""
    program = tmp_path / "program.npz"
    pipeline.candidates(layout_arrays(7, configs=2), 50, output=program)
    monkeypatch.setattr("pipeline.report.plots.plot_best_so_far", lambda _: b"")  # it is slow

    def search(runtime, budget, expect=succeed):
        def measure(_, path):
            return runtime(count_free(path.with_suffix(".json")))

        monkeypatch.setattr(Command, "measure", measure)
        return expect(
            "search", "prior", program, "--measure", "true", "--budget", budget, "-o", tmp_path
        )

    return search


def count_free(path):
    layouts = json.loads(path.read_text()).values()
    return sum(row[slot] is None for row in layouts for slot in ("output", "operand_1"))


def is_compilers_choice(folder):
    return (pipeline.read_graph(folder / "best.npz").configs.expand() < 0).all()


def failing(calls, runtime):
    """Return a machine on which the calls with those numbers fail."""
    numbers = count()

    def measure(free):
        if next(numbers) in calls:
            raise MeasurementError("no luck")
        return runtime(free)

    return measure


def test_a_search_of_pure_noise_keeps_the_compilers_choice(search_with, tmp_path):
    rng = np.random.default_rng(0)
    result = search_with(lambda _: rng.uniform(0.95, 1.05), 10)
    assert "That is no gain" in result.out and is_compilers_choice(tmp_path)
    assert "resuming after 10" in search_with(lambda _: rng.uniform(0.95, 1.05), 10).err


def test_the_reported_gain_is_measured_afresh(search_with, tmp_path):
    """The second trial is lucky, and one of the repeats fails."""
    runtimes = iter([2, 0.1])
    most_free = []

    def runtime(free):
        most_free.append(free)
        return next(runtimes, 2 if free == most_free[0] else 1.6)

    result = search_with(failing({5}, runtime), 2)
    assert "is 1.250 (99 % interval: 1.250 to 1.250)" in result.out
    assert "no gain" not in result.out and len(logged(tmp_path)) == 2
    assert pipeline.read_graph(tmp_path / "best.npz").runtime[0] == 1.6


def test_a_winner_that_fails_when_measured_again_is_no_gain(search_with, tmp_path):
    runtimes = iter([2, 1])
    result = search_with(failing(range(2, 99), lambda _: next(runtimes)), 2)
    assert "That is no gain" in result.out and is_compilers_choice(tmp_path)


@pytest.mark.parametrize(
    ("later", "resumes"),
    [
        (lambda free: 1.005 * (1000 + free), True),
        (failing({1}, lambda free: 1000 + free), True),
        (lambda free: 1000 * (1000 + free), False),
        (lambda free: 1040 - free, False),
    ],
    ids=["drift", "one failure", "another unit", "the reverse order"],
)
def test_a_resumed_search_checks_its_log(later, resumes, search_with, tmp_path):
    search_with(lambda free: 1000 + free, 4)
    before = logged(tmp_path)
    assert not is_compilers_choice(tmp_path)
    assert ("resuming after 4" in search_with(later, 5).err) == resumes
    assert (logged(tmp_path)[:4] == before) == resumes
    assert resumes or logged(tmp_path / "earlier/1") == before
    assert is_compilers_choice(tmp_path) == (later(0) > later(1))


def test_a_command_that_broke_leaves_the_log_alone(search_with, tmp_path):
    search_with(lambda _: 1, 3)
    before = logged(tmp_path)
    assert "fails on trials that worked" in search_with(failing(range(99), None), 5, expect=fail)
    assert logged(tmp_path) == before


def test_a_log_that_names_its_command_resumes(search_with, tmp_path):
    """Release e650c6c wrote that into the header."""
    search_with(lambda _: 1, 2)
    log = tmp_path / "measurements.jsonl"
    command = ', "command": {"words": ["sh", "time.sh"], "sha256": ["0123456789abcdef"]}}'
    log.write_text(log.read_text().replace("}", command, 1))
    assert "resuming after 2" in search_with(lambda _: 1, 3).err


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
    free_slots = """sh -c 'grep -Ec "(output|operand_.).: null" "${0%.npz}.json"'"""
    result = succeed(
        "search", "prior", ATTENTION, "--measure", free_slots, "--budget", 3, "-o", tmp_path
    )
    sites = len(pipeline.candidates(ATTENTION, 1).configs.nodes)
    best = len(re.findall(r'(output|operand_.)": null', (tmp_path / "best.json").read_text()))
    assert f"speed-up over the compiler's choice is {3 * sites / best:.3f} (99 %" in result.out
    assert f"trial 1 of 3: {3 * sites}," in result.err
