"""Unpacking a downloaded tar or zip file."""

import shutil
import tarfile
import zipfile
import zlib
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.data.tree import is_clutter
from pipeline.support.errors import InputError
from pipeline.support.outputs import choose_backup, protect_user_files


def unpack(archive: Path, to: Path) -> None:
    """Move an archive's files into `to` once all are extracted, and delete the archive."""
    extract = _extract_zip if archive.suffix == ".zip" else _extract_tar
    with TemporaryDirectory(dir=archive.parent) as scratch:
        try:
            extract(archive, Path(scratch))
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            archive.unlink()
            cause = str(error).partition("\n")[0].rstrip(":")
            raise InputError(
                f"{archive.name} cannot be unpacked ({cause}) and was deleted; download it again"
            ) from None
        _move_files(Path(scratch), to)
    archive.unlink()


def _extract_tar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        require_space(folder.parent, sum(entry.size for entry in tar), archive.name)
        # Not by `extractall`: its data filter is newer than Debian 12's Python 3.11.2.
        for entry in tar:
            if entry.isdir():
                continue
            target = (folder / entry.name).resolve()
            is_safe = entry.isfile() and target.is_relative_to(folder.resolve())
            source = tar.extractfile(entry) if is_safe else None
            if source is None:
                raise tarfile.TarError(f"{entry.name!r} is no plain file inside the folder")
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as copy:
                shutil.copyfileobj(source, copy)


def _extract_zip(archive: Path, folder: Path) -> None:
    with archive.open("rb") as file:
        if file.read(2) == b"PK" and not zipfile.is_zipfile(file):
            raise InputError(f"{archive} is incomplete; the same command resumes it")
        with zipfile.ZipFile(file) as zip_file:
            size = sum(entry.file_size for entry in zip_file.infolist())
            require_space(folder.parent, size, archive.name)
            zip_file.extractall(folder)


def _move_files(folder: Path, to: Path) -> None:
    files = [path for path in folder.rglob("*") if path.is_file()]
    backup_in = cache(choose_backup)
    for path in files:
        relative = path.relative_to(folder)
        if any(is_clutter(part) for part in relative.parts):
            continue
        target = to / relative
        target.parent.mkdir(parents=True, exist_ok=True)
        replaced = [target] if target.exists() else []
        with protect_user_files("download", *replaced, backup=backup_in(target.parent)):
            shutil.move(path, target)


def require_space(folder: Path, needed: int, what: str) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise InputError(
            f"{what} needs {needed / 1e9:.2f} GB of disk space, and {folder} has "
            f"{free / 1e9:.2f} GB free. Free some, or choose another folder with --to."
        )
