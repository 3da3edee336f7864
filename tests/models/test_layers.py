"""Each tuned layer against its plain form."""

import numpy as np
import pytest
import torch

from pipeline.models.gnn.attention import LOGIT_LIMIT, Pool, fused_activation
from pipeline.models.layers import ChannelGate, LayoutEmbedding
from pipeline.models.sparse import SparseMatrix

CPU = torch.device("cpu")


def assert_equal_with_gradients(tuned, plain, inputs):
    direction = torch.randn_like(plain)
    torch.testing.assert_close(tuned, plain, rtol=1e-4, atol=1e-5)
    gradients = (torch.autograd.grad(each, inputs, direction) for each in (tuned, plain))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def plain_activation(x, gate, pool, log_temperature=None, mix=None):
    m = gate(torch.nn.functional.gelu(x))
    if pool is None:
        return m
    weight = (m / log_temperature.exp()).clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp()
    return m * (1 + mix * (weight / (pool.mean @ weight)[pool.state_class]).log1p())


@pytest.mark.parametrize("log_temperature", [None, -0.7, -5.0])  # the last reaches the limit
def test_fused_attention(log_temperature):
    torch.manual_seed(0)
    x, gate, pool, attention = torch.randn(6, 8, requires_grad=True), ChannelGate(8, 4), None, []
    if log_temperature:
        node, share = np.array([0, 0, 0, 1, 2, 2]), np.array([0.5, 0.3, 0.2, 1, 0.9, 0.1])
        mean = SparseMatrix.from_entries(node, np.arange(6), share, (3, 6), CPU)
        pool = Pool(torch.tensor(node), torch.tensor(share).float()[:, None], mean)
        attention = [
            each.requires_grad_() for each in (torch.tensor([log_temperature]), torch.rand(8))
        ]
    tuned, plain = (f(x, gate, pool, *attention) for f in (fused_activation, plain_activation))
    assert_equal_with_gradients(tuned, plain, [x, *gate.parameters(), *attention])


def test_layout_embedding_by_product():
    layer, slots = LayoutEmbedding(4), torch.randint(-2, 6, (5, 18))
    assert_equal_with_gradients(layer.by_product(slots), layer(slots), [layer.weight])


def test_sparse_product():
    dense, x = torch.rand(5, 7) * (torch.rand(5, 7) < 0.4), torch.randn(7, 3, requires_grad=True)
    row, column = dense.numpy().nonzero()
    sparse = SparseMatrix.from_entries(row, column, dense.numpy()[row, column], (5, 7), CPU)
    assert_equal_with_gradients(sparse @ x, dense @ x, [x])
