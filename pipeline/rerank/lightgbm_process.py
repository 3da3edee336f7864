"""LightGBM, in a process of its own that never imports torch.

On macOS each of the two loads its own OpenMP runtime, and together they are reported to crash.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from functools import cache, lru_cache
from importlib import import_module
from multiprocessing.util import Finalize
from typing import Any

from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import LESS_MEMORY, InputError
from pipeline.support.processes import add_cpu_seconds, interrupts_held, process_pool

_REPRODUCIBLE = {"deterministic": True, "force_row_wise": True, "verbosity": -1}

Trained = tuple[str, dict[str, float]]  # the model as text, and each column's total gain


def train_trees(
    rows: Floats,
    labels: Floats,
    names: Sequence[str],
    params: Mapping[str, Any],
    *,
    queries: Ints | None = None,
    weights: Floats | None = None,
) -> Trained:
    """Train a model. For a ranking objective, `queries` has the size of each group of rows."""
    data = {"data": rows, "label": labels, "group": queries, "weight": weights}
    model, gains = _call(_train, data | {"feature_name": list(names)}, dict(params))
    return model, dict(zip(names, gains, strict=True))


def predict_trees(model: str, rows: Floats) -> Floats:
    """Give each row its raw score. `model` is the text that `train_trees` returned."""
    return _call(_predict, model, rows)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run `function` in LightGBM's process, and count its CPU time as this process's own."""
    try:
        with interrupts_held():  # so that Ctrl-C cannot hit a process that is starting
            future = _submit(_timed, function, *arguments)
        result, seconds = future.result()
    except BaseException as error:
        _pool(os.getpid()).shutdown(kill_workers=True)
        _pool.cache_clear()
        if isinstance(error, BrokenProcessPool):
            needs = " On macOS it needs `brew install libomp`." * (sys.platform == "darwin")
            raise InputError(
                f"LightGBM's process was killed, most likely for lack of memory.{needs} "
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
    pool = process_pool(1, {"OMP_WAIT_POLICY": "passive"}, _import_lightgbm)
    Finalize(None, pool.shutdown, exitpriority=20)  # before such a worker waits for its children
    return pool


def _import_lightgbm() -> None:
    # LightGBM would import these if it could, and double this process's memory and start-up time.
    sys.modules.update(dict.fromkeys(["matplotlib", "pandas", "sklearn"]))  # type: ignore[arg-type]
    import_module("lightgbm")


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    began = time.process_time()
    try:
        return function(*arguments), time.process_time() - began
    except import_module("lightgbm").basic.LightGBMError as error:  # the parent must not import it
        raise RuntimeError(f"LightGBM: {error}") from None


def _train(data: dict[str, Any], params: dict[str, Any]) -> tuple[str, list[float]]:
    import lightgbm

    booster = lightgbm.train(params | _REPRODUCIBLE, lightgbm.Dataset(**data))
    return booster.model_to_string(), booster.feature_importance("gain").tolist()


def _predict(model: str, rows: Floats) -> Any:
    return _booster(model).predict(rows, raw_score=True, num_threads=1)


@lru_cache(maxsize=4)
def _booster(model: str) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=model)
