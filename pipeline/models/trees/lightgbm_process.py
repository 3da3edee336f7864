"""LightGBM, in a process of its own that never imports torch.

On macOS each of the two loads its own OpenMP runtime, and together they are reported to crash.
"""

import math
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import import_module
from multiprocessing.util import Finalize
from typing import Any

import numpy as np

from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import LESS_MEMORY, InputError
from pipeline.support.processes import (
    add_cpu_seconds,
    can_start_pools,
    hold_interrupts,
    process_pool,
)

_REPRODUCIBLE = {"deterministic": True, "force_row_wise": True, "verbosity": -1}
_PAIRS_TO_SAMPLE = 10**5

Gains = dict[str, float]  # LightGBM's total gain, by column


@dataclass(frozen=True)
class Pairs:
    """The objective, which is a logistic loss on the differences between configs' scores."""

    configs: Ints  # (2, pairs) a slower config and a faster one
    start: Floats  # (configs,) the scores that the trees add to
    rows: Any = None  # sparse (configs, rows): a config adds these rows up; None: it is one row

    def derivatives(self, predicted: Floats) -> tuple[float, Floats, Floats]:
        """Return the mean loss, and its sum's gradient and Hessian diagonal for each row."""
        scores = self.start + (predicted if self.rows is None else self.rows @ predicted)
        slower, faster = self.configs

        def sum_by(config: Ints, values: Floats) -> Floats:
            return np.bincount(config, values, minlength=len(scores))

        # (pairs,) the probability that the model gives to the wrong order
        wrong = 1 / (1 + np.exp((scores[slower] - scores[faster]).clip(-30, 30)))
        curvature = wrong * (1 - wrong)
        gradient = sum_by(faster, wrong) - sum_by(slower, wrong)
        hessian = sum_by(slower, curvature) + sum_by(faster, curvature)
        if self.rows is not None:
            gradient = gradient @ self.rows
            # The other config of a pair often has the same row, which then cancels.
            hessian = hessian @ self.rows * self._unshared
        loss = -np.log1p(-wrong).sum() / max(len(wrong), 1)
        return float(loss), gradient, hessian

    @cached_property
    def _unshared(self) -> Floats:
        """Return (rows,) the share of pairs with one end on a row whose other end is not."""
        step = self.configs.shape[1] // _PAIRS_TO_SAMPLE + 1
        slower, faster = self.configs[:, ::step]
        on_either = self.rows[slower].sum(axis=0) + self.rows[faster].sum(axis=0)
        on_both = self.rows[slower].multiply(self.rows[faster]).sum(axis=0)
        return 1 - 2 * on_both / (on_either + 1)


def round_columns(rows: Floats, decimals: int = 5) -> Floats:
    """Trees tell 1e-17 from 0. Rounding keeps the order of the nodes in a sum from mattering."""
    return rows.round(decimals).astype(np.float32)


def train_trees(
    rows: Floats,
    names: Sequence[str],
    params: Mapping[str, Any],
    *,
    labels: Floats | None = None,
    weights: Floats | None = None,
    group_sizes: Sequence[int] | None = None,
    pairs: Pairs | None = None,
    seconds: float = math.inf,
) -> tuple[str, Gains, list[float]]:
    """Train for at most `seconds`. Return the model as text, its gains, and each round's pair loss.

    The objective is `pairs`, or else the one in `params`, which reads `labels`. One that ranks
    compares only the rows of one group, which are consecutive.
    """
    data = {"data": rows, "label": labels, "weight": weights, "group": group_sizes}
    model, gains, losses = _call(_train, data, dict(params), pairs, seconds)
    return model, dict(zip(names, gains, strict=True)), losses


def predict_trees(model: str, rows: Floats) -> Floats:
    """Give each row its raw score. `model` is the text that `train_trees` returned."""
    return _call(_predict, model, rows)


@cache
def require_lightgbm() -> None:
    """Fail now, and not after hours of training, if LightGBM cannot be loaded."""
    _call(_do_nothing)
    if can_start_pools():
        _stop()


def _do_nothing() -> None:
    pass


def _stop() -> None:
    _pool(os.getpid()).shutdown(kill_workers=True)
    _pool.cache_clear()


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run `function` in LightGBM's process, and count its CPU time as this process's own."""
    if not can_start_pools():  # that happens on Linux, where LightGBM and torch get on
        result, _ = _run_and_time(function, *arguments)
        return result
    try:
        with hold_interrupts():  # so that Ctrl-C cannot hit a process that is starting
            future = _submit(_run_and_time, function, *arguments)
        result, seconds = future.result()
    except BaseException as error:
        _stop()
        if isinstance(error, BrokenProcessPool):
            raise InputError(
                f"LightGBM's process was killed, most likely for lack of memory. "
                f"rerank=none runs without it. {LESS_MEMORY}"
            ) from None
        raise
    add_cpu_seconds(seconds)
    return result


def _submit(*call: Any) -> Any:
    try:
        return _pool(os.getpid()).submit(*call)
    except BrokenProcessPool:  # it was killed while idle, so nothing is lost
        _pool.cache_clear()
        return _pool(os.getpid()).submit(*call)


@cache
def _pool(parent: int) -> Any:
    """Start LightGBM's process. `parent` is the caller's process ID, so a fork starts its own."""
    multiprocessing.current_process().daemon = False  # or a Pool's worker could start no child
    pool = process_pool(1, {"OMP_WAIT_POLICY": "passive"}, _block_optional_imports)
    Finalize(None, pool.shutdown, exitpriority=20)  # before such a worker waits for its children
    return pool


def _block_optional_imports() -> None:
    # LightGBM would import these if it could, and double this process's memory and start-up time.
    sys.modules.update(dict.fromkeys(["matplotlib", "pandas", "sklearn"]))  # type: ignore[arg-type]


def _import_lightgbm() -> None:
    try:
        import_module("lightgbm")
    except (OSError, ImportError) as error:
        raise InputError(
            f"LightGBM cannot be loaded ({error}). It needs OpenMP: run `apt install libgomp1` on "
            "Debian, or `brew install libomp` on macOS. rerank=none runs without it."
        ) from None


def _run_and_time(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    _import_lightgbm()
    began = time.process_time()
    try:
        result = function(*arguments)
    except import_module("lightgbm").basic.LightGBMError as error:  # the parent must not import it
        raise RuntimeError(f"LightGBM: {error}") from None
    return result, time.process_time() - began


def _train(
    data: dict[str, Any], params: dict[str, Any], pairs: Pairs | None, seconds: float
) -> tuple[str, list[float], list[float]]:
    import lightgbm

    deadline = time.monotonic() + seconds
    losses = []

    def objective(predicted: Floats, _: object) -> tuple[Floats, Floats]:
        assert pairs
        loss, gradient, hessian = pairs.derivatives(predicted)
        losses.append(loss)
        return gradient, hessian

    def stop_when_late(state: Any) -> None:
        if time.monotonic() > deadline:
            raise lightgbm.EarlyStopException(state.iteration, [])

    params |= _REPRODUCIBLE
    if pairs:
        params |= {"objective": objective, "feature_pre_filter": False}
    booster = lightgbm.train(params, lightgbm.Dataset(**data), callbacks=[stop_when_late])
    return booster.model_to_string(), booster.feature_importance("gain").tolist(), losses


def _predict(model: str, rows: Floats) -> Any:
    return _load_booster(model).predict(rows, raw_score=True, num_threads=1)


@lru_cache(maxsize=32)
def _load_booster(model: str) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=model)
