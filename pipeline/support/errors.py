"""`InputError`, which means that the user can fix it, and turning system failures into it."""

import errno
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

LESS_MEMORY = (
    "Lower workers or memory_mb and run the command again: it keeps every finished member and "
    "checkpoint."
)
_LESS_GPU_MEMORY = (
    "Lower memory_mb, workers or train.layout.configs, or use device=cpu. A run keeps every "
    "finished member and checkpoint."
)
_MORE_MEMORY = "Close other programs, or use a machine with more."
# torch, LightGBM, protobuf, threads and the loader of libraries raise no MemoryError, so only their
# messages tell that memory ran out.
_NO_MEMORY = re.compile(
    "(can't|cannot) allocate memory|bad_alloc|arena alloc failed|can't start new thread|"
    "failed to map segment",
    re.IGNORECASE,
)
# On a GPU that other programs have filled, CUDA or cuBLAS fails before torch's allocator can.
_NO_GPU_MEMORY = re.compile("CUDA (error: )?out of memory|HIP out of memory|STATUS_ALLOC_FAILED")
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LOCK_OR_DRAFT = re.compile(
    r"/((|\.cache|[0-9a-f]{24})\.(lock|lock\.lease|draft)|[^/]*\.tpurank-draft)(/.*)?$"
)


class InputError(Exception):
    """A mistake the user can fix. Its message names the file or key, the cause and the remedy."""


def format_bullets(heading: str, problems: Sequence[str]) -> str:
    return "\n".join([heading, *(f"  - {problem}" for problem in problems)])


def lacks_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def explain_memory_errors(
    remedy: str = LESS_MEMORY, gpu_remedy: str = _LESS_GPU_MEMORY
) -> Iterator[None]:
    """Turn a lack of memory, on the CPU or a GPU, into an InputError. The defaults suit a run."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if _NO_GPU_MEMORY.search(str(error)):
            raise InputError(f"the GPU ran out of memory. {gpu_remedy}") from None
        if lacks_memory(error):
            raise InputError(f"there is not enough memory. {remedy}") from None
        raise


@contextmanager
def explain_failures() -> Iterator[None]:
    """Turn a lack of memory, or a failed system call, into an InputError that suits any command."""
    try:
        with explain_memory_errors(_MORE_MEMORY, _MORE_MEMORY):
            yield
    except OSError as error:
        if error.errno is None:
            raise
        raise InputError(_describe_system_error(error)) from None


def _describe_system_error(error: OSError) -> str:
    """Name the file only if the error does. For one of our locks or drafts, name its folder."""
    if error.filename is None:
        cause = f"a system call failed: {error.strerror}"
    else:
        cause = f"{_LOCK_OR_DRAFT.sub('', str(error.filename))}: {error.strerror}"
    if error.errno in NO_SPACE:
        return f"{cause}; free some disk space; the same command resumes"
    if error.filename is None:
        return cause
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return f"{cause}; check its permissions, or choose another place"
    return f"{cause}; check the path"
