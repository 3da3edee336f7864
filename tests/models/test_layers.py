"""Each tuned layer against its plain form."""

import torch

from pipeline.models.layers import LayoutEmbedding
from pipeline.models.sparse import SparseMatrix

CPU = torch.device("cpu")


def assert_equal_with_gradients(tuned, plain, inputs):
    direction = torch.randn_like(plain)
    torch.testing.assert_close(tuned, plain, rtol=1e-4, atol=1e-5)
    gradients = (torch.autograd.grad(each, inputs, direction) for each in (tuned, plain))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_layout_embedding_by_product():
    layer, slots = LayoutEmbedding(4), torch.randint(-2, 6, (5, 18))
    assert_equal_with_gradients(layer.by_product(slots), layer(slots), [layer.weight])


def test_sparse_product():
    dense, x = torch.rand(5, 7) * (torch.rand(5, 7) < 0.4), torch.randn(7, 3, requires_grad=True)
    row, column = dense.numpy().nonzero()
    sparse = SparseMatrix.from_entries(row, column, dense.numpy()[row, column], (5, 7), CPU)
    assert_equal_with_gradients(sparse @ x, dense @ x, [x])
