"""LightGBM, in a process of its own that never imports torch.

On macOS each of the two loads its own OpenMP runtime, and together they crash. The helper process
reads calls from its standard input, and ends when its parent does.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from pipeline.arrays import Floats, Ints
from pipeline.errors import LESS_MEMORY, InputError, lacks_memory
from pipeline.processes import count_help, follow_parent, interrupts_held

_REPRODUCIBLE = {"deterministic": True, "force_row_wise": True, "verbosity": -1}
_one_call_at_a_time = threading.Lock()


Trained = tuple[str, dict[str, float]]  # the model as text, and each column's total gain


def train(
    rows: Floats,
    labels: Floats,
    names: Sequence[str],
    params: Mapping[str, Any],
    *,
    queries: Ints | None = None,
    weights: Floats | None = None,
) -> Trained:
    data = {"data": rows, "label": labels, "group": queries, "weight": weights}
    model, gains = _call("_train", data | {"feature_name": list(names)}, dict(params))
    return model, dict(zip(names, gains, strict=True))


def predict(model: str, rows: Floats) -> Floats:
    return np.asarray(_call("_predict", model, rows))


def _call(function: str, *arguments: Any) -> Any:
    with _one_call_at_a_time:
        with interrupts_held():  # so that Ctrl-C cannot hit a helper that is starting
            if _helper(os.getpid()).poll() is not None:  # it was killed while it waited
                _helper.cache_clear()
            helper = _helper(os.getpid())
        assert helper.stdin and helper.stdout
        try:
            pickle.dump((function, arguments), helper.stdin, pickle.HIGHEST_PROTOCOL)
            helper.stdin.flush()
            result, seconds = pickle.load(helper.stdout)
        except BaseException as error:
            _helper.cache_clear()
            if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                raise InputError(_why_it_ended(helper.wait())) from None
            helper.kill()  # or the answer to this call would be taken for the next one's
            raise
    if isinstance(result, Exception):
        raise result
    count_help(seconds)
    return result


def _why_it_ended(status: int) -> str:
    if status == -signal.SIGKILL:
        return f"LightGBM's process was killed, most likely for lack of memory. {LESS_MEMORY}"
    needs = " On macOS it needs `brew install libomp`." * (sys.platform == "darwin")
    return f"LightGBM's process ended with status {status}.{needs} rerank=none runs without it."


def _release_in_child() -> None:
    """Another thread of the parent may have held the lock."""
    global _one_call_at_a_time
    _one_call_at_a_time = threading.Lock()


os.register_at_fork(after_in_child=_release_in_child)


@cache
def _helper(parent: int) -> subprocess.Popen[bytes]:
    """One per `parent`, so that a forked process does not talk into its parent's pipe."""
    helper = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(parent)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_WAIT_POLICY": "passive"},
    )

    def stop() -> None:
        if os.getpid() == parent:
            helper.kill()
            helper.wait()

    atexit.register(stop)
    return helper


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


def _answer(function: str, arguments: Sequence[Any]) -> Any:
    try:
        return globals()[function](*arguments)
    except Exception as error:  # as a built-in one, since the parent must not import LightGBM
        return MemoryError() if lacks_memory(error) else RuntimeError(f"LightGBM: {error}")


def _serve() -> None:
    follow_parent(int(sys.argv[1]))
    # LightGBM would import these if it could, and double this process's memory and start-up time.
    sys.modules.update(dict.fromkeys(["joblib", "matplotlib", "pandas", "sklearn"]))  # type: ignore[arg-type]
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing LightGBM prints can get into the answers
    import_module("lightgbm")  # before any call is timed
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
            began = time.process_time()
            result = _answer(function, arguments)
            pickle.dump((result, time.process_time() - began), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            os._exit(0)


if __name__ == "__main__":
    _serve()
