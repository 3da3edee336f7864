import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from pipeline.models.trees.lightgbm_process import Pairs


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
