import io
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
from tests.conftest import fail, succeed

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


def was_resumed(server):
    """Whether a request went on from a cut, less what the client's buffer lost."""
    return any(CUT // 2 < int(header[6:-1]) <= CUT for header in server.ranges if header)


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
    assert was_resumed(server) == (ignores_range != "and says so")


def test_a_cut_is_noticed_where_the_server_tells_no_size(server):
    server.script, server.tells_size = ["cut"], False
    succeed(*server.command)
    assert_complete(server)
    assert was_resumed(server)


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
    assert was_resumed(server)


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
