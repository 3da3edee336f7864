"""Fetching the official tars, so that an interrupted download resumes.

A *part* is as much of a tar as has arrived. Its name holds a hash of the version of the server's
file, so a file that has changed starts a new part, and nothing overwrites the old one.
"""

import hashlib
import io
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import requests
import smart_open.http
import urllib3
from tqdm import tqdm

from pipeline.data.archives import require_space, unpack
from pipeline.data.dataset import SPLITS
from pipeline.graph.collections import COLLECTIONS
from pipeline.support.errors import InputError
from pipeline.support.progress import log

OFFICIAL_URL = "http://download.tensorflow.org/data/tpu_graphs/v0/"

_ATTEMPTS = 5  # in a row that gain nothing
_FIRST_PAUSE_SECONDS = 0.5
_TIMEOUT_SECONDS = 60
_HEAD_BYTES = 4096
_RETRIED_STATUSES = (408, 412, 429, 500, 502, 503, 504)


def download(base_url: str, collections: Sequence[str], to: Path) -> None:
    scratch = to / ".download"
    scratch.mkdir(parents=True, exist_ok=True)
    for collection in collections:
        folders = COLLECTIONS[collection].folders
        for split in SPLITS:
            name = f"npz_{'_'.join(folders)}_{split}.tar"
            archive = scratch / name
            done_marker = scratch / f"{name}.done"
            if done_marker.exists() and to.joinpath("npz", *folders, split).is_dir():
                log.info("%s: already here", name)
                continue
            part = _fetch(f"{base_url.rstrip('/')}/{name}", archive)
            unpack(part, to)
            done_marker.touch()
            for outdated in _parts_of(archive):
                outdated.unlink()
            log.info("%s: unpacked into %s", name, to)


def _parts_of(archive: Path) -> list[Path]:
    return list(archive.parent.glob(f"{archive.name}.*.part"))


def _fetch(url: str, archive: Path) -> Path:
    """Return the complete part. A connection that fails is tried again while that gains bytes."""
    failures = 0
    bytes_before = 0
    while True:
        try:
            if part := _fetch_rest(url, archive):
                return part
        except ValueError as error:
            raise InputError(f"{url} is not a URL: {error}") from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            if getattr(error, "errno", None):  # the disk has failed, and not the connection
                raise
            response = error.response if isinstance(error, requests.HTTPError) else None
            if response is not None and response.status_code not in _RETRIED_STATUSES:
                raise InputError(f"{error}; check --url") from None
            bytes_on_disk = max((part.stat().st_size for part in _parts_of(archive)), default=0)
            failures = 1 if bytes_on_disk > bytes_before else failures + 1
            bytes_before = bytes_on_disk
            if failures >= _ATTEMPTS:
                raise InputError(
                    f"{url}: gave up after {_ATTEMPTS} attempts ({error}). "
                    "Check the connection; running this again resumes the download."
                ) from None
            log.warning("%s: interrupted; trying again", url)
            time.sleep(_FIRST_PAUSE_SECONDS * 2 ** (failures - 1))


def _fetch_rest(url: str, archive: Path) -> Path | None:
    """Add to the part, and return it if it is complete.

    Where the server tells no size, that shows only when a further request adds nothing.
    """
    with smart_open.http.open(url, "rb", timeout=_TIMEOUT_SECONDS) as source:
        assert isinstance(source, smart_open.http.SeekableBufferedInputBase) and source.response
        size = source.content_length  # negative if the server does not tell
        headers = source.response.headers
        head = source.read(_HEAD_BYTES)
        if head.lstrip().startswith(b"<"):
            raise InputError(f"{url}: this is a web page, not a tar; it may need a login")
        version = repr([size, headers.get("ETag"), headers.get("Last-Modified"), head]).encode()
        part = Path(f"{archive}.{hashlib.sha256(version).hexdigest()[:8]}.part")
        bytes_on_disk = part.stat().st_size if part.exists() else 0
        require_space(archive.parent, 2 * size - bytes_on_disk, url)  # the tar, and its contents
        _seek_if_possible(source, max(bytes_on_disk, len(head)))
        with part.open("r+b" if bytes_on_disk else "wb") as file:
            file.write(head)
            start = file.seek(source.tell())
            with tqdm.wrapattr(
                file, "write", total=max(size, 0), desc=archive.name, initial=start
            ) as file_with_progress:
                shutil.copyfileobj(source, file_with_progress)
    if size < 0:
        return part if part.stat().st_size == bytes_on_disk else None
    if part.stat().st_size < size:
        raise ConnectionError("the server ended the file early")
    return part


def _seek_if_possible(source: smart_open.http.SeekableBufferedInputBase, position: int) -> None:
    try:
        source.seek(position)
    except io.UnsupportedOperation:  # this server always starts from the beginning
        if source.seekable():
            source.seek(0)
