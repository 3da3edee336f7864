import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from pipeline.bundle.folder import read_bundle, write_bundle
from pipeline.support import code, provenance

ATTENTION = "pipeline/models/gnn/attention.py"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A git checkout that the package takes for its own, and a function that edits it."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(code.__file__).parents[1], tmp_path / "pipeline", ignore=ignored)
    monkeypatch.setattr(code, "_PACKAGE", package)
    monkeypatch.setattr(provenance, "_CHECKOUT", tmp_path)

    def start_anew():
        for remembering in (code.sources_at_start, code.code_of, code.module_path):
            remembering.cache_clear()
        provenance._ask_git.cache_clear()

    def git(*arguments):
        settings = ["-c", "user.name=a", "-c", "user.email=a@b", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *settings, *arguments], cwd=tmp_path, check=True)

    def edit(path, *, commit=False, release=False):
        with (tmp_path / path).open("a") as file:
            file.write("EDITED = True\n")
        if commit or release:
            git("add", "pipeline")
            git("commit", "--quiet", "--message", "A change")
        if release:
            git("update-ref", "refs/remotes/origin/HEAD", "HEAD")
        start_anew()

    git("init", "--quiet")
    edit("pipeline/report/page.py", release=True)
    yield edit
    start_anew()


def test_a_run_records_its_commit_and_any_edit(checkout):
    clean = provenance.describe_code()
    checkout(ATTENTION)
    edited = provenance.describe_code()
    assert (clean["edited"], edited["edited"]) == (False, True)
    assert clean["commit"] == edited["commit"] and len(clean["commit"]) >= 40
    assert clean["hash"] != edited["hash"]


def test_a_bundle_warns_of_an_edit_to_its_model_and_of_nothing_else(run, checkout, tmp_path):
    def warns():
        with mock.patch("pipeline.bundle.folder.log") as log:
            read_bundle(tmp_path / "bundle")
        return log.warning.called

    write_bundle(tmp_path / "bundle", read_bundle(run.out))
    checkout(ATTENTION, release=True)
    checkout("pipeline/models/published/tgraph.py")
    assert not warns()
    checkout(ATTENTION)
    assert warns()
    checkout(ATTENTION, commit=True)
    assert warns()

    write_bundle(tmp_path / "bundle", read_bundle(run.out))  # trained with that edit
    assert not warns()
    checkout(ATTENTION, release=True)
    assert warns()
