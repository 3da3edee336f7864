"""The labels of a batch, as padded lists of configs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.arrays import Floats, starts
from pipeline.models.device import floats, indices
from pipeline.training.graphs import Supervised

_RANKS_APART, _FINEST = 30, 5e-5  # a thirtieth of the list; the finest resolution, in nats


@dataclass(frozen=True)
class Lists:
    """Each field is (lists, longest list)."""

    index: Tensor  # where each config is among a batch's scores
    sizes: Tensor  # (lists, 1, 1) without the padding
    rank: Tensor  # how many distinct runtimes of its list are faster; NaN for no label or padding
    teacher: Tensor  # a teacher's score, for distillation; NaN for none or padding
    log_runtime: Tensor  # over the list's fastest; NaN for no label or padding
    resolution: Tensor  # (lists, 1, 1) the gap in log runtime below which gaps count for little


def lists_of(sources: Sequence[Supervised], device: torch.device) -> Lists:
    sizes = np.array([len(source.example.configs) for source in sources])
    rank, teacher, log_runtime = np.full((3, len(sizes), sizes.max()), np.nan)
    for i, source in enumerate(sources):
        runtime = source.example.runtime  # ranked here, while it is still float64
        rank[i, : len(runtime)] = np.unique(runtime).searchsorted(runtime) + 0 * runtime
        log_runtime[i, : len(runtime)] = np.log(runtime / np.fmin.reduce(runtime))
        if source.teacher is not None:
            teacher[i, : len(runtime)] = source.teacher
    index = starts(sizes)[:-1, None] + np.arange(sizes.max()) % sizes[:, None]
    return Lists(
        indices(index, device),
        indices(sizes, device)[:, None, None],
        floats(rank, device),
        floats(teacher, device),
        floats(log_runtime, device),
        floats(np.array([_resolution(each) for each in log_runtime]), device)[:, None, None],
    )


def _resolution(log_runtime: Floats) -> float:
    """A small gap for this list: about its noise where most configs are equally fast."""
    measured = np.sort(log_runtime[~np.isnan(log_runtime)])
    apart = max(len(measured) // _RANKS_APART, 1)
    gaps = np.sort(measured[apart:] - measured[:-apart])
    return max(float(gaps[len(gaps) // 4]) if len(gaps) else 0, _FINEST)
