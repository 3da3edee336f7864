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
_TRY_AGAIN = (408, 412, 429, 500, 502, 503, 504)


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
            unpack(_fetch(f"{base_url.rstrip('/')}/{name}", archive), to)
            done.touch()
            for outdated in _parts_of(archive):
                outdated.unlink()
            log.info("%s: unpacked into %s", name, to)


def _parts_of(archive: Path) -> list[Path]:
    return list(archive.parent.glob(f"{archive.name}.*.part"))


def _fetch(url: str, archive: Path) -> Path:
    """Return the complete part. A connection that fails is tried again while that gains bytes."""
    failures = most_bytes = 0
    while True:
        try:
            if part := _fetch_rest(url, archive):
                return part
        except ValueError as error:
            raise InputError(f"{url} is not a URL: {error}") from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            if getattr(error, "errno", None):  # the disk has failed, and not the connection
                raise
            refusal = error.response if isinstance(error, requests.HTTPError) else None
            if refusal is not None and refusal.status_code not in _TRY_AGAIN:
                raise InputError(f"{error}; check --url") from None
            held = max((part.stat().st_size for part in _parts_of(archive)), default=0)
            failures, most_bytes = 1 if held > most_bytes else failures + 1, held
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
        size, headers = source.content_length, source.response.headers
        head = source.read(_HEAD_BYTES)
        if head.lstrip().startswith(b"<"):
            raise InputError(f"{url}: this is a web page, not a tar; it may need a login")
        version = repr([size, headers.get("ETag"), headers.get("Last-Modified"), head]).encode()
        part = Path(f"{archive}.{hashlib.sha256(version).hexdigest()[:8]}.part")
        held = part.stat().st_size if part.exists() else 0
        require_space(archive.parent, 2 * size - held, url)  # the tar, and its contents
        try:
            source.seek(max(held, len(head)))
        except io.UnsupportedOperation:  # this server always starts from the beginning
            if source.seekable():
                source.seek(0)
        with part.open("r+b" if held else "wb") as file:
            file.write(head)
            start = file.seek(source.tell())
            with tqdm.wrapattr(file, "write", max(size, 0), desc=archive.name, initial=start) as to:
                shutil.copyfileobj(source, to)
    if size < 0:
        return part if part.stat().st_size == held else None
    if part.stat().st_size < size:
        raise ConnectionError("the server ended the file early")
    return part
