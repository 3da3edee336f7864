"""The competition's rules for a submission's rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.errors import InputError, bulleted
from pipeline.formats.submission import Row
from pipeline.metrics import TILE_TOP
from pipeline.progress import some


def require_valid(name: str, rows: Sequence[Row], configs: Mapping[str, int] | None) -> None:
    """Raise with every problem. `configs` has each expected ID's number of configs, if known."""
    problems = []
    seen: dict[str, int] = {}
    for row in rows:
        if not row.id.startswith(("tile:", "layout:")):
            faults = ["unknown ID: each begins with 'tile:' or 'layout:'"]
        elif row.id in seen:
            faults = [f"the ID is repeated from line {seen[row.id]}"]
        elif configs is not None and row.id not in configs:
            faults = ["unknown ID: the data has no such file in this split"]
        else:
            faults = (
                [row.fault] if row.fault else _faults(row, configs[row.id] if configs else None)
            )
        seen.setdefault(row.id, row.line)
        problems += [f"line {row.line} ({row.id[:100]}): {fault}" for fault in faults]
    problems += [f"{each}: its row is missing" for each in configs or () if each not in seen]
    if not rows and not problems:
        problems.append("there are no rows")
    if problems:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        raise InputError(bulleted(f"{name} has {count}:", problems))


def _faults(row: Row, configs: int | None) -> list[str]:
    faults = []
    indices, counts = np.unique(row.ranking, return_counts=True)
    if (counts > 1).any():
        faults.append(f"repeated indices: {some(indices[counts > 1].tolist())}")
    if configs is not None and indices[-1] >= configs:
        beyond = indices[indices >= configs].tolist()
        faults.append(f"indices out of range 0 to {configs - 1}: {some(beyond)}")
    if row.kind == "tile":
        if len(row.ranking) > TILE_TOP:
            faults.append(f"a tile row has at most {TILE_TOP} indices, not {len(row.ranking)}")
    elif len(absent := np.setdiff1d(np.arange(configs or len(indices)), indices)):
        faults.append(
            f"incomplete: a layout row lists every config, and it lacks {some(absent.tolist())}"
        )
    return faults
