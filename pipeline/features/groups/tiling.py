"""How a tile size divides the tensors it covers, and what that costs. Axes are minor first."""

import numpy as np

from pipeline.features.example import Example
from pipeline.features.tiles import Cover, covers, tile_costs
from pipeline.features.views import Columns


def tile_columns(example: Example) -> Columns:
    covered = covers(example)
    (output, kernel), costs = map(_columns, covered), tile_costs(example, *covered)
    return (
        {f"output_{name}": values for name, values in output.items()}
        | {f"kernel_{name}": values for name, values in kernel.items()}
        | {
            "steps": np.log(costs.steps),
            "bytes_moved": np.log(costs.bytes_moved),
            "rereading": np.log(costs.rereading),
            "step_bytes": np.log1p(costs.step_bytes),
            "rule": costs.log_time,
            "rule_over_bytes": costs.log_time - np.log(costs.bytes_moved / costs.rereading),
        }
    )


def _columns(cover: Cover) -> Columns:
    log_tile, log_count = np.log(cover.tile), np.log(cover.count)
    return {
        "tile": log_tile,
        "count": log_count,
        "remainder": cover.count - 1 / cover.share,  # the empty part of the last tile
        "volume": log_tile.sum(axis=1),
        "tiles": log_count.sum(axis=1),
        "waste": np.log(cover.waste),
    }
