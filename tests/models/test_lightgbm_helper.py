import os
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from pipeline import InputError
from pipeline.models.trees.lightgbm_process import _pool, train_trees


def test_a_killed_lightgbm_helper_is_explained_or_replaced():
    def trained(rounds):
        rows = np.random.default_rng(0).random((2000, 3))
        return train_trees(rows, rows[:, 0], list("abc"), {"num_iterations": rounds})

    def helper():
        return psutil.Process(_pool(os.getpid()).submit(os.getpid).result())

    trained(1)
    (idle := helper()).kill()
    while idle.is_running():  # until the pool has noticed
        time.sleep(0.01)
    time.sleep(0.2)
    assert trained(1)[1]["a"] > 0
    threading.Timer(0.3, helper().kill).start()
    with pytest.raises(InputError, match="was killed") as error:
        trained(10**7)
    assert ("brew" in str(error.value)) == (sys.platform == "darwin")
