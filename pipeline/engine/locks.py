"""Locks between jobs, also on file systems that have no `flock`, such as many Lustre mounts."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLease

NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LEASE_SECONDS = 60  # after which a lease that nobody renews is taken to be a killed job's
_PATIENCE_SECONDS = 70  # long enough to see a lease expire


@contextmanager
def hold_lock(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold the lock alone. Unless told to `wait`, raise filelock's Timeout if another job has it.

    Without `flock`, the lock is a lease: a file that its holder keeps touching. Only watching it
    tells whether a holder on another machine is alive, so that is never refused at once.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=-1 if wait else 0, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in NO_FLOCK:
                raise
            timeout = -1 if wait else _PATIENCE_SECONDS
            lease = SoftFileLease(f"{path}.lease", lease_duration=_LEASE_SECONDS, timeout=timeout)
            stack.enter_context(lease)
        yield
