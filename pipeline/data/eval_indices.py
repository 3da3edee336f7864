"""The configs of each layout validation graph that the dataset's paper is evaluated on."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pipeline.graph.collections import COLLECTIONS
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError
from pipeline.support.files import read_json

Indices = Mapping[str, Ints]  # by graph ID


def read_eval_indices(folder: Path | None) -> Indices | None:
    """From `xla_default.json` and its kin."""
    if folder is None:
        return None
    indices = {}
    for collection in COLLECTIONS.values():
        path = folder / f"{collection.source}_{collection.search}.json"
        if collection.kind == "tile" or not path.is_file():
            continue
        try:
            for stem, listed in read_json(path).items():
                rows = indices[f"{collection.name}:{stem}"] = np.array(listed)
                if rows.dtype.kind != "i" or rows.ndim != 1 or rows.min() < 0:
                    raise ValueError(f"{stem} is not a list of config indices")
        except (ValueError, AttributeError) as error:
            raise InputError(f"{path} should map graph names to config indices: {error}") from None
    if not indices:
        raise InputError(
            f"evaluate.eval_indices={folder}: no file such as xla_default.json is there"
        )
    return indices
