"""Which source code each stage's key covers."""

import os
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import pipeline
from pipeline.engine import cache as entries
from pipeline.engine import code
from pipeline.engine.task import Task
from pipeline.workflows.config import STAGES
from tests.conftest import quick, succeed

PACKAGE = Path(pipeline.__file__).parent
FROM = {stage: " ".join(STAGES[i:]) for i, stage in enumerate(STAGES)}

# The stages whose keys follow each module, in a default run. The first pattern that fits counts.
EXPECTED = {
    "stages support.arrays data data.tree formats formats.records graph": FROM["ingest"],
    **{f"stages.{stage}": stage for stage in STAGES},
    "graph.collections graph.configs graph.graph graph.opcodes": FROM["ingest"],
    "graph.columns": "ingest " + FROM["featurize"],
    "graph.prune graph.propagation": FROM["prune"],
    "formats.unpacking": FROM["ingest"],
    "graph.ties formats.npz": "ingest featurize",
    "formats.npz_archive": "ingest featurize submit",
    "formats.text": "featurize submit",
    "data.shards": "ingest prune featurize",
    "formats.hlo* formats.pro* data.input_warnings": "featurize",
    "features* graph.effects graph.signatures graph.states": FROM["featurize"],
    "data.labels data.prepared formats.parquet": FROM["featurize"],
    "models.published models.published.segment_training": "submit",  # older bundles may need it
    "models.published.history_table": "submit",
    "models.gnn.plain bundle.prior bundle.ranker": "",
    "models models.network models.registry models.serialization graph.metrics": FROM["train"],
    "models.gnn models.gnn.dedup models.gnn.prior": "train predict rerank blend submit",
    "models.gnn.settings": "train predict rerank blend submit",
    "models.gnn.untrained": "predict rerank blend submit",
    "models.inference": "train predict rerank blend submit",
    "models.rules": "predict blend submit",
    "models.gnn.* models.dense_batch models.device": "train predict submit",
    "models.layers models.sparse": "train predict submit",
    "training training.member training.settings": FROM["train"],
    "training.*": "train",
    "ensemble.blend": "blend submit",
    "ensemble.blend_fitting": "blend",
    "ensemble.scorers": "predict submit",
    "ensemble* data.folds": FROM["predict"],
    "rerank* models.trees models.trees.lightgbm_process": "rerank blend submit",
    "report.frames report.protocols report.sweep": "",
    "bundle* report* formats.checking formats.submission": "submit",
    "*": "",
}


@pytest.fixture(scope="module")
def watched(data, tmp_path_factory):
    """The tasks of a real run, and by stage the modules whose functions ran in their builds."""
    tasks, ran, key, ensure = [], {}, Task.key, entries.ensure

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

    folder = tmp_path_factory.mktemp("watched")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Task, "key", lambda task, needed: tasks.append(task) or key(task, needed))
        patch.setattr(entries, "ensure", tracing)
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


def test_every_module_against_every_stage(watched):
    found, expected = {}, {}
    for module in code.sources_at_start():
        name = module.removeprefix("pipeline.")
        found[name] = {task.stage for task in watched[0] if module in task.code.modules}
        expected[name] = next(
            set(stages.split())
            for patterns, stages in EXPECTED.items()
            if any(fnmatchcase(name, pattern) for pattern in patterns.split())
        )
    assert {name: stages for name, stages in found.items() if stages != expected[name]} == {}


def test_an_edit_changes_the_keys_that_follow_it_and_a_comment_none(watched):
    for module in ("pipeline.rerank", "pipeline.rerank.settings"):  # a package's __init__.py too
        edited = stages_that_follow(watched[0], module, b"\nEDITED = 1\n")
        assert edited == {"rerank", "blend", "submit"}
    assert not stages_that_follow(watched[0], "pipeline.support.arrays", b"\n\n# edited\n")


def test_all_code_that_runs_in_a_task_is_in_its_key(watched):
    assert set(watched[1]) == set(STAGES)
    inert = {"engine", "entry", "files", "plugins", "processes", "progress", "settings"}
    for stage, names in watched[1].items():
        assert not [name for name in names if not inert & set(name.split(".")[1:3])], stage


def test_a_worker_does_not_publish_newer_code_under_an_older_key(data, tmp_path):
    """The edit comes after the parent has read its sources, and before a worker imports them."""
    package = shutil.copytree(PACKAGE, tmp_path / "pipeline")
    shutil.copytree(PACKAGE.parent / "conf", package / "conf")
    edited = package / "stages/prune.py"
    script = f"""
from pipeline.cli.main import main
from pipeline.engine.code import sources_at_start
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
