"""Which source code each stage's key covers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pipeline
from pipeline.engine import cache as entries
from pipeline.engine.task import Task
from pipeline.support import code
from pipeline.workflows.config import STAGES
from tests.conftest import quick, succeed

PACKAGE = Path(pipeline.__file__).parent


@pytest.fixture(scope="module")
def traced(data, tmp_path_factory):
    """The tasks of a real run, and by stage the modules whose functions ran in their builds."""
    tasks, ran, key, ensure = [], {}, Task.key, entries.build_unless_cached

    def tracing(folder, build, covered):
        called = set()
        sys.settrace(lambda frame, *_: called.add(frame.f_code))
        try:
            return ensure(folder, build, covered)
        finally:
            sys.settrace(None)
            files = {each.co_filename for each in called if each.co_name != "<module>"}
            ours = (Path(file) for file in files if file.startswith(str(PACKAGE)))
            names = {".".join(p.relative_to(PACKAGE.parent).with_suffix("").parts) for p in ours}
            ran.setdefault(folder.parent.name, set()).update(names - set(covered.modules))

    folder = tmp_path_factory.mktemp("traced")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Task, "key", lambda task, needed: tasks.append(task) or key(task, needed))
        patch.setattr(entries, "build_unless_cached", tracing)
        overrides = quick(data, folder, folder / "cache")
        succeed("run", *overrides, "train.steps=2", "submit.report=true")
    return list({(task.label, task.code.roots): task for task in tasks}.values()), ran


def stages_that_follow(tasks, module, edit):
    sources = code.sources_at_start()
    before, original = [task.key([]) for task in tasks], sources[module]
    try:
        sources[module] += edit
        code.code_of.cache_clear()
        return {task.stage for task, key in zip(tasks, before, strict=True) if task.key([]) != key}
    finally:
        sources[module] = original
        code.code_of.cache_clear()


def test_an_edit_changes_the_keys_that_follow_it_and_a_comment_none(traced):
    for module in ("pipeline.rerank", "pipeline.rerank.settings"):  # a package's __init__.py too
        edited = stages_that_follow(traced[0], module, b"\nEDITED = 1\n")
        assert edited == {"rerank", "blend"}
    assert not stages_that_follow(traced[0], "pipeline.support.arrays", b"\n\n# edited\n")


def test_all_code_that_runs_in_a_task_is_in_its_key(traced):
    assert set(traced[1]) == set(STAGES) - {"evaluate", "submit"}  # those two are no tasks
    inert = {"code", "engine", "entry", "files", "plugins", "processes", "progress", "settings"}
    for stage, names in traced[1].items():
        assert not [name for name in names if not inert & set(name.split(".")[1:3])], stage


def test_a_worker_does_not_publish_newer_code_under_an_older_key(data, tmp_path):
    """The edit comes after the parent has read its sources, and before a worker imports them."""
    package = shutil.copytree(PACKAGE, tmp_path / "pipeline")
    shutil.copytree(PACKAGE.parent / "conf", package / "conf")
    edited = package / "stages/prune.py"
    script = f"""
from pipeline.cli.main import main
from pipeline.support.code import sources_at_start
sources_at_start()
import pipeline.stages.prune
open({str(edited)!r}, "a").write("write_records = lambda path, _: path.write_text('newer')")
main()
"""
    overrides = [*quick(data, tmp_path / "out", tmp_path / "cache"), "workers=2", "until=prune"]
    done = subprocess.run(
        [sys.executable, "-c", script, "run", *overrides],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert f"{edited} was edited during the run" in done.stderr and "Traceback" not in done.stderr
    assert any(tmp_path.glob("cache/ingest/*/*")) and not any(tmp_path.glob("cache/prune/*/*"))
