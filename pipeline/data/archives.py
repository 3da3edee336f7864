"""Unpacking a downloaded tar or zip file."""

import shutil
import tarfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO

from pipeline.data.tree import is_clutter
from pipeline.support.errors import InputError
from pipeline.support.files import replacing


def unpack(archive: Path, to: Path) -> None:
    """Extract a tar or zip file, and delete it. Only plain files inside `to` are ever written."""
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                files = [entry for entry in zipped.infolist() if not entry.is_dir()]
                _check(archive, to, {entry.filename: entry.file_size for entry in files})
                for entry in files:
                    _place(zipped.open(entry), entry.filename, to)
        else:
            with tarfile.open(archive) as tar:
                members = [member for member in tar.getmembers() if not member.isdir()]
                if odd := [member.name for member in members if not member.isfile()]:
                    raise ValueError(f"unsafe entry {odd[0]!r}: it is a link or a device")
                _check(archive, to, {member.name: member.size for member in members})
                for member in members:
                    _place(tar.extractfile(member), member.name, to)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, ValueError) as error:
        with archive.open("rb") as file:
            if file.read(2) == b"PK" and not zipfile.is_zipfile(file):
                raise InputError(f"{archive} is incomplete; the same command resumes it") from None
        archive.unlink()
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(
            f"{archive.name} cannot be unpacked ({cause}) and was deleted; download it again"
        ) from None
    archive.unlink()


def _check(archive: Path, to: Path, sizes: dict[str, int]) -> None:
    for name in sizes:
        if PurePosixPath(name).is_absolute() or ".." in name.replace("\\", "/").split("/"):
            raise ValueError(f"unsafe entry {name!r}: it leads out of the folder")
    require_space(to, sum(sizes.values()), archive.name)


def _place(source: IO[bytes] | None, name: str, to: Path) -> None:
    if source and not any(map(is_clutter, PurePosixPath(name).parts)):
        with source, replacing(to / name) as draft, draft.open("wb") as file:
            shutil.copyfileobj(source, file)


def require_space(folder: Path, needed: int, what: str) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise InputError(
            f"{what} needs {needed / 1e9:.2f} GB of disk space, and {folder} has "
            f"{free / 1e9:.2f} GB free. Free some, or choose another folder with --to."
        )
