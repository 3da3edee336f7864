"""Unpacking a downloaded tar or zip file."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.data.tree import is_clutter
from pipeline.support.errors import InputError
from pipeline.support.outputs import replacing_own


def unpack(archive: Path, to: Path) -> None:
    """Move an archive's files into `to` once all are extracted, and delete the archive."""
    with TemporaryDirectory(dir=archive.parent) as folder:
        try:
            _extract(archive, Path(folder))
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            archive.unlink()
            cause = str(error).partition("\n")[0].rstrip(":")
            raise InputError(
                f"{archive.name} cannot be unpacked ({cause}) and was deleted; download it again"
            ) from None
        for path in list(filter(Path.is_file, Path(folder).rglob("*"))):
            if not any(map(is_clutter, (name := path.relative_to(folder)).parts)):
                (to / name).parent.mkdir(parents=True, exist_ok=True)
                with replacing_own("download", *filter(Path.exists, [to / name])):
                    shutil.move(path, to / name)
    archive.unlink()


def _extract(archive: Path, folder: Path) -> None:
    if archive.suffix != ".zip":
        with tarfile.open(archive) as tar:
            require_space(folder.parent, sum(entry.size for entry in tar), archive.name)
            # Not by `extractall`: its data filter is newer than Debian 12's Python 3.11.2.
            for entry in (entry for entry in tar if not entry.isdir()):
                target = (folder / entry.name).resolve()
                is_safe = entry.isfile() and target.is_relative_to(folder.resolve())
                if not (is_safe and (source := tar.extractfile(entry))):
                    raise tarfile.TarError(f"{entry.name!r} is no plain file inside the folder")
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
        return
    with archive.open("rb") as file:
        if file.read(2) == b"PK" and not zipfile.is_zipfile(file):
            raise InputError(f"{archive} is incomplete; the same command resumes it")
        with zipfile.ZipFile(file) as zipped:
            sizes = [entry.file_size for entry in zipped.infolist()]
            require_space(folder.parent, sum(sizes), archive.name)
            zipped.extractall(folder)


def require_space(folder: Path, needed: int, what: str) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise InputError(
            f"{what} needs {needed / 1e9:.2f} GB of disk space, and {folder} has "
            f"{free / 1e9:.2f} GB free. Free some, or choose another folder with --to."
        )
