"""What a finished task left in the cache."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Entry:
    """A folder in the stage cache.

    The keys of later tasks hold its digest, so they stay valid if it is rebuilt to the same bytes.
    """

    folder: Path
    digest: str  # a hash of its files' contents

    def __truediv__(self, name: str) -> Path:
        return self.folder / name
