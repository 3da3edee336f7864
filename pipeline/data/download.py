"""Fetching the official archives, without ever losing a part that can be resumed.

An archive is deleted once it is unpacked, or if it is whole and cannot be. A part is dropped only
if the server's file has changed: it has another version or length, or other bytes where they meet.
"""

import os
import re
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import requests
from tqdm import tqdm

from pipeline.data.archives import require_space, unpack
from pipeline.data.dataset import SPLITS
from pipeline.formats.npz_archive import describe_impostor
from pipeline.graph.collections import COLLECTIONS
from pipeline.support.errors import InputError
from pipeline.support.files import read_json, write_json
from pipeline.support.progress import log

OFFICIAL_URL = "http://download.tensorflow.org/data/tpu_graphs/v0/"

_ATTEMPTS = 5  # in a row that gain nothing
_FIRST_PAUSE_SECONDS = 0.5
_TIMEOUT_SECONDS = 60
_VERSION = ".version"
_OVERLAP = 4096  # bytes that are fetched again
_TRY_AGAIN = (408, 429, 500, 502, 503, 504)


def download(base_url: str, collections: Sequence[str], to: Path) -> None:
    work = to / ".download"
    work.mkdir(parents=True, exist_ok=True)
    for collection in collections:
        folders = COLLECTIONS[collection].folders
        for split in SPLITS:
            name = f"npz_{'_'.join(folders)}_{split}.tar"
            done, archive = work / f"{name}.done", work / name
            if done.exists() and to.joinpath("npz", *folders, split).is_dir():
                log.info("%s: already here", name)
                continue
            fetch(f"{base_url.rstrip('/')}/{name}", archive)
            unpack(archive, to)
            done.touch()
            log.info("%s: unpacked into %s", name, to)


def fetch(url: str, path: Path) -> None:
    """Download to `path`, going on from whatever part of it is there."""
    failures = furthest = 0
    while True:
        try:
            _fetch_rest(url, path)
        except (requests.exceptions.InvalidURL, requests.exceptions.MissingSchema) as error:
            raise InputError(f"{url} is not a URL: {error}") from None
        except requests.RequestException as error:
            failures = 1 if _size(path) > furthest else failures + 1
            furthest = max(furthest, _size(path))
            if failures >= _ATTEMPTS:
                raise InputError(
                    f"{url}: gave up after {_ATTEMPTS} attempts ({error}). "
                    "Check the connection; running this again resumes the download."
                ) from None
            log.warning("%s: interrupted; trying again", url)
            time.sleep(_FIRST_PAUSE_SECONDS * 2 ** (failures - 1))
        else:
            path.with_suffix(_VERSION).unlink(missing_ok=True)
            return


def _fetch_rest(url: str, path: Path, *, confirming: bool = False) -> None:
    """It returns only when the file is whole, as far as the server lets that be known."""
    have = _size(path)
    asked = have if confirming else max(have - _OVERLAP, 0)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={asked}-"} if asked else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        status, (start, total) = response.status_code, _extent(response)
        if (status == 416 and total in (None, have)) or (status == 200 and confirming):
            return
        if status == 416:
            path.unlink(missing_ok=True)
            raise requests.RequestException("the part on disk is longer than the server's file")
        if status in _TRY_AGAIN:
            response.raise_for_status()
        if not response.ok:
            raise InputError(f"{url}: the server says {status} {response.reason}; check --url")
        if start > have:
            raise requests.RequestException("the server sent another part than was asked for")
        _require_same_version(response, path, start, total)
        require_space(path.parent, 2 * (total or 0) - have, url)  # the archive, and its contents
        end = _receive(response, path, start, total)
    if total and end < total:  # urllib3 1.26 takes a dropped connection for the end
        raise requests.ConnectionError(f"it ended after {end:,} of {total:,} bytes")
    if not total:  # whether that was all shows when it is asked for more
        if end <= start:
            raise requests.ConnectionError("the server sent nothing")
        _fetch_rest(url, path, confirming=True)
    elif _size(path) > total:
        os.truncate(path, total)


def _require_same_version(
    response: requests.Response, path: Path, start: int, total: int | None
) -> None:
    """As that of the part on disk, which is noted beside it."""
    if "html" in response.headers.get("Content-Type", ""):  # a login page says nothing of the file
        return
    noted = path.with_suffix(_VERSION)
    now = {name: response.headers.get(name) for name in ("ETag", "Last-Modified")} | {"size": total}
    before = read_json(noted) if noted.exists() and _size(path) else {}
    changed = any(value and before.get(name) not in (None, value) for name, value in now.items())
    if changed:
        path.unlink()
    write_json(noted, now)
    if changed and start:
        raise requests.RequestException("the server's file has changed")


def _extent(response: requests.Response) -> tuple[int, int | None]:
    """Where the body starts in the file, and the file's size if the server says it."""
    covered = re.fullmatch(r"bytes (\d*)[^/]*/(\d*).*", response.headers.get("Content-Range", ""))
    if covered and response.status_code in (206, 416):
        return int(covered[1] or 0), int(covered[2]) if covered[2] else None
    length = response.headers.get("Content-Length", "")
    return 0, int(length) if length.isdigit() and response.status_code == 200 else None


def _receive(response: requests.Response, path: Path, start: int, total: int | None) -> int:
    """Returns where it ended. If the server starts again, what is on disk stays until passed."""
    chunks = response.iter_content(2**16)
    first = next(chunks, b"")
    if first.lstrip()[:1] == b"<" and not start and _size(path):
        raise InputError(f"{response.url}: {describe_impostor(first) or 'this is no archive'}")
    path.touch()
    meter = tqdm(desc=path.name, initial=start, total=total, unit="B", unit_scale=True)
    with meter, path.open("r+b") as file:
        file.seek(start)
        if not first.startswith(file.read(len(first))):  # the server has another file now
            file.truncate(0)
            if start:
                raise requests.RequestException("the server's file has changed")
        file.seek(start)
        for chunk in chain([first], chunks):
            meter.update(file.write(chunk))
        return file.tell()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
