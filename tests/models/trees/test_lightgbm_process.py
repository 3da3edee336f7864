import os
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from scipy.sparse import csr_array

from pipeline import InputError
from pipeline.models.trees.lightgbm_process import Pairs, _pool, train_trees


def test_the_derivatives_are_those_of_the_loss():
    rng = np.random.default_rng(0)
    has = csr_array((rng.random((9, 5)) < 0.5).astype(float))
    pairs = Pairs(rng.integers(9, size=(2, 40)), rng.normal(size=9), has)
    costs = torch.tensor(rng.normal(size=5), requires_grad=True)
    total = torch.tensor(pairs.start) + torch.tensor(has.toarray()) @ costs
    expected = torch.nn.functional.softplus(total[pairs.configs[1]] - total[pairs.configs[0]])
    expected.sum().backward()
    loss, first, second = pairs.derivatives(costs.detach().numpy())
    assert loss == pytest.approx(expected.mean().item()) and (second > 0).all()
    np.testing.assert_allclose(first, costs.grad)


def test_a_killed_process_is_explained_or_replaced():
    def train(rounds):
        rows = np.random.default_rng(0).random((2000, 3))
        return train_trees(rows, list("abc"), {"num_iterations": rounds}, labels=rows[:, 0])

    def process():
        return psutil.Process(_pool(os.getpid()).submit(os.getpid).result())

    train(1)
    (idle := process()).kill()
    while idle.is_running():  # until the pool has noticed
        time.sleep(0.01)
    time.sleep(0.2)
    assert train(1)[1]["a"] > 0
    threading.Timer(0.3, process().kill).start()
    with pytest.raises(InputError, match="was killed"):
        train(10**7)
