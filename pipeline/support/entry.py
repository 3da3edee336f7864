"""What a finished task left in the cache."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Entry:
    """Later keys hold the digest, so work that is redone to the same bytes disturbs nothing."""

    folder: Path
    digest: str  # of its files' contents

    def __truediv__(self, name: str) -> Path:
        return self.folder / name
