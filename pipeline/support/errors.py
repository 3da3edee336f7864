"""`InputError`, which means that the user can fix it, and turning system failures into it."""

import errno
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

LESS_MEMORY = (
    "Lower workers or memory_mb and run the command again: it keeps every finished member and "
    "checkpoint."
)
# torch, LightGBM, protobuf, threads and the loader of libraries raise no MemoryError, so only their
# messages tell that memory ran out.
_NO_MEMORY = re.compile(
    "(can't|cannot) allocate memory|bad_alloc|arena alloc failed|can't start new thread|"
    "failed to map segment",
    re.IGNORECASE,
)
_LOCK_OR_DRAFT = re.compile(r"/(|\.cache|[0-9a-f]{24})\.(lock|draft)(/.*)?$")


class InputError(Exception):
    """A mistake the user can fix. Its message names the file or key, the cause and the remedy."""


def format_bullets(heading: str, problems: Sequence[str]) -> str:
    return "\n".join([heading, *(f"  - {problem}" for problem in problems)])


def lacks_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def explain_memory_errors() -> Iterator[None]:
    """Turn a lack of memory, on the CPU or a GPU, into an InputError."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if type(error).__name__ == "OutOfMemoryError":  # torch's, which is slow to import
            raise InputError(
                "the GPU ran out of memory. Lower memory_mb, workers or train.layout.configs, or "
                "use device=cpu. A run keeps every finished member and checkpoint."
            ) from None
        if lacks_memory(error):
            raise InputError(f"there is not enough memory. {LESS_MEMORY}") from None
        raise


@contextmanager
def explain_failures() -> Iterator[None]:
    """Turn a lack of memory, or a file that cannot be used, into an InputError.

    Where that file is one of our locks or half-written drafts, the message names its folder.
    """
    try:
        with explain_memory_errors():
            yield
    except OSError as error:
        if error.errno is None:
            raise
        name = _LOCK_OR_DRAFT.sub("", str(error.filename or "output"))
        raise InputError(f"{name}: {error.strerror}; {_remedy_for(error.errno)}") from None


def _remedy_for(error_number: int) -> str:
    if error_number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "free some disk space; the same command resumes"
    if error_number in (errno.EACCES, errno.EPERM, errno.EROFS):
        return "check its permissions, or choose another place"
    return "check the path"
