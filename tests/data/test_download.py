import io
import os
import shutil
import tarfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from pipeline.data import download
from tests.conftest import call, fail, succeed

CONTENT = np.random.default_rng(0).bytes(400_000)
CUT = 2**18  # bytes that a cut connection sends; an early cut sends half


def tar_of(name, kind=tarfile.REGTYPE):
    buffer, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.type, entry.size, entry.linkname = kind, len(CONTENT) * (kind == tarfile.REGTYPE), "."
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.addfile(entry, io.BytesIO(CONTENT))
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves tile:xla's three tars on loopback. `script` lists what the next requests meet."""
    monkeypatch.setattr(download, "_FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    splits = ("train", "valid", "test")
    files = {
        f"/npz_tile_xla_{split}.tar": tar_of(f"npz/tile/xla/{split}/a.npz") for split in splits
    }
    state = SimpleNamespace(files=files, script=[], ranges=[], to=tmp_path / "raw")
    state.ignores_range, state.tells_size, state.tag = False, True, None

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            event = state.script.pop(0) if state.script else None
            state.ranges.append(self.headers["Range"])
            if isinstance(event, int) or self.path not in files:
                return self.send_error(event or 404)
            body = b"<html>Sign in" if event == "page" else files[self.path]
            start = 0 if state.ignores_range else int((self.headers["Range"] or "bytes=0-")[6:-1])
            self.send_response(416 if start >= len(body) else 206 if start else 200)
            covered = "*" if start >= len(body) else f"{start}-{len(body) - 1}"
            self.send_header("Content-Range", f"bytes {covered}/{len(body)}")
            if state.ignores_range == "and says so":
                self.send_header("Accept-Ranges", "none")
            if state.tells_size:
                self.send_header("Content-Length", str(len(body[start:])))
            if state.tag:
                self.send_header("ETag", state.tag)
            self.end_headers()
            with suppress(ConnectionError):  # a client that resumes drops its first request
                self.wfile.write(body[start:][: {"cut": CUT, "early cut": CUT // 2}.get(event)])
            return None

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}"
        state.command = ["download", "--to", state.to, "--url", url, "--collections", "tile:xla"]
        yield state
        http.shutdown()


def assert_complete(server):
    assert [path.read_bytes() for path in server.to.glob("npz/tile/xla/*/a.npz")] == [CONTENT] * 3
    assert [path.suffix for path in server.to.glob(".download/*")] == [".done"] * 3


def resumed(server):
    """Whether a request went on from a cut, less what the client's buffer lost."""
    return any(CUT // 2 < int(each[6:-1]) <= CUT for each in server.ranges if each)


def test_a_second_download_fetches_nothing(server):
    succeed(*server.command)
    succeed(*server.command)
    assert_complete(server)
    assert len(server.ranges) == 3


@pytest.mark.parametrize("ignores_range", [False, True, "and says so"])
def test_cut_connections_are_resumed(server, ignores_range):
    server.script, server.ignores_range = ["cut", 503, "cut"], ignores_range
    succeed(*server.command)
    assert_complete(server)
    assert resumed(server) == (ignores_range != "and says so")


def test_a_cut_is_noticed_where_the_server_tells_no_size(server):
    server.script, server.tells_size = ["cut"], False
    succeed(*server.command)
    assert_complete(server)
    assert resumed(server)


@pytest.mark.parametrize("script", [["page"], ["early cut"] * 15])
def test_a_server_that_starts_again_costs_nothing_of_the_part_on_disk(server, script):
    server.script = ["cut", 404]
    fail(*server.command)
    (part,) = server.to.glob(".download/*")
    before = part.read_bytes()
    server.script, server.ignores_range = list(script), True
    assert ("web page" if "page" in script else "gave up") in fail(*server.command)
    assert part.read_bytes() == before and len(before) > CUT // 2


def test_a_later_run_resumes_after_giving_up(server):
    server.script = ["cut", *[503] * 4]
    assert "gave up after 5 attempts" in fail(*server.command)
    succeed(*server.command)
    assert_complete(server)
    assert resumed(server)


def test_a_complete_part_is_not_fetched_again(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(download, "unpack", mock.Mock(side_effect=KeyboardInterrupt))
        fail(*server.command)
    server.script = ["cut"]
    succeed(*server.command)
    assert_complete(server)
    assert server.ranges == [None] * 4


@pytest.mark.parametrize("tagged", [True, False])
def test_a_part_of_another_version_is_not_resumed(server, tagged):
    """The change shows in the ETag or, where there is none, in the file's first bytes."""
    new = server.files[name := "/npz_tile_xla_train.tar"]
    place = CUT // 4 if tagged else 1000
    server.files[name] = new[:place] + bytes(len(new) - place)
    server.script, server.tag = ["cut", 404], "old" * tagged
    fail(*server.command)
    server.files[name], server.tag = new, "new" * tagged
    succeed(*server.command)
    assert_complete(server)


def test_a_mirror_that_is_no_url(tmp_path):
    assert "is not a URL" in fail("download", "--to", tmp_path, "--url", "mirror")


def test_a_404_is_not_retried(server):
    server.script = [404]
    assert "404" in fail(*server.command) and len(server.ranges) == 1


def test_too_little_disk_space(server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "disk space" in fail(*server.command)


@pytest.mark.parametrize("kind", ["parent", "absolute", "link", "pipe", "truncated", "text"])
def test_a_bad_archive_writes_nothing(server, tmp_path, kind):
    server.files["/npz_tile_xla_train.tar"] = {
        "parent": tar_of("../escaped"),
        "absolute": tar_of(str(tmp_path / "escaped")),
        "link": tar_of("npz", tarfile.SYMTYPE),
        "pipe": tar_of("npz", tarfile.FIFOTYPE),
        "truncated": tar_of("npz/a.npz")[:CUT],
        "text": b"Sign in",
    }[kind]
    assert "cannot be unpacked" in fail(*server.command)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() or path.is_symlink()]


@pytest.fixture
def fake_kaggle(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/kaggle").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin/kaggle").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        ("403 Client Error: Forbidden", "accept the competition's rules"),
        ("Authentication required", "auth login"),
        ("401 Client Error: Unauthorized for url", "auth login"),
        ("7% 401M/5.8G, 403 kB/s; chmod 600 kaggle.json", "failed. The official tars"),
    ],
)
def test_kaggle_failures_get_advice(fake_kaggle, tmp_path, output, advice):
    fake_kaggle(f"echo '{output}'; exit 1")
    assert advice in fail("download", "--kaggle", "--to", tmp_path / "raw")


def test_the_kaggle_archive_is_unpacked(fake_kaggle, data, tmp_path):
    archive = shutil.make_archive(tmp_path / "predict-ai-model-runtime", "zip", data)
    fake_kaggle(f'cp "{archive}" "$6"')
    succeed("download", "--kaggle", "--to", tmp_path / "raw")
    assert len(list((tmp_path / "raw").rglob("*.npz"))) == len(list(data.rglob("*.npz"))) > 0
    (edited := tmp_path / "raw/npz/tile/xla/test/kernel12.npz").write_text("my own")
    succeed("download", "--kaggle", "--to", tmp_path / "raw")
    assert list(tmp_path.glob("raw/**/earlier/*/*")) == [edited.parent / "earlier/1" / edited.name]


def test_an_incomplete_kaggle_archive_is_kept(fake_kaggle, data, tmp_path):
    archive = shutil.make_archive(tmp_path / "predict-ai-model-runtime", "zip", data)
    os.truncate(archive, 5000)
    fake_kaggle(f'cp "{archive}" "$6"')
    assert "is incomplete" in fail("download", "--kaggle", "--to", tmp_path / "raw")
    assert len(list(tmp_path.glob("raw/.download/*.zip"))) == 1


def test_submit_uploads_only_a_complete_file(fake_kaggle, data, tmp_path):
    fake_kaggle(f'[ $2 = submit ] && echo "$@" > "{tmp_path}/called"; exit 0')
    root, path = shutil.copytree(data, tmp_path / "data"), tmp_path / "a.csv"

    def write_rows():
        rows = ["ID,TopConfigs", "tile:xla:kernel12,0;1;2;3;4", "tile:xla:kernel13,1;0;0;0;0;0"]
        folders = list(root.glob("npz/layout/*/*/test"))
        assert folders
        for folder in folders:
            rows.append(
                f"layout:{':'.join(folder.parts[-3:-1])}:hidden,{';'.join(map(str, range(25)))}"
            )
        path.write_text("\n".join(rows))

    write_rows()
    assert "also needs rows for layout:xla:random" in fail("submit", path, "--data", root)
    assert not (tmp_path / "called").exists()
    for folder in ("xla/random", "nlp/default"):
        shutil.copytree(root / "npz/layout/xla/default/test", root / "npz/layout" / folder / "test")
    write_rows()
    assert "has not given its scores" in succeed("submit", path, "--data", root, "-m", "hello").err
    expected = f"competitions submit -c predict-ai-model-runtime -f {path} -m hello\n"
    assert (tmp_path / "called").read_text() == expected


@pytest.mark.parametrize(
    ("printed", "ours", "expected"),
    [
        ("Submission ref: 2", "COMPLETE,0.611,0.622", "this submission 0.611 0.622"),
        ("Successfully submitted", "COMPLETE,0.611,0.622", "this submission 0.611 0.622"),
        ("Submission ref: 7", "COMPLETE,0.611,0.622", "has not given its scores"),
        ("Submission ref: 2", "SubmissionStatus.ERROR,,", "could not score submission 2"),
    ],
)
def test_submit_follows_its_own_submission(
    printed, ours, expected, fake_kaggle, tmp_path, monkeypatch
):
    fake_kaggle(f"""cd {tmp_path}
[ $2 = submit ] && touch sent && echo {printed} && exit 0
echo "Warning: Looks like you're using an outdated version"
echo ref,fileName,date,description,status,publicScore,privateScore
echo 1,a.csv,earlier,old,SubmissionStatus.COMPLETE,0.1,0.2
if [ -e asked ]; then echo '2,a,today,"one, two",{ours}'
elif [ -e sent ]; then echo 2,a.csv,today,new,SubmissionStatus.PENDING,,; touch asked; fi""")
    monkeypatch.setattr("pipeline.cli.submissions._checked", lambda *_: [])
    monkeypatch.setattr("pipeline.data.kaggle._WAITS", (0, 0))
    (tmp_path / "a.csv").touch()
    said = call("submit", tmp_path / "a.csv")
    assert expected in " ".join((said.out + said.err).split()) and "0.2" not in said.out
    assert bool(said.code) == ("ERROR" in ours)
    assert ("1st place, ensemble (quoted)" in said.out) == ("this submission" in expected)
