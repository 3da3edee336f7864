import torch

from pipeline.models.sparse import SparseMatrix


def test_the_product_and_its_gradient_equal_autograds_on_a_dense_matrix():
    dense = torch.rand(5, 7) * (torch.rand(5, 7) < 0.4)
    row, column = dense.numpy().nonzero()
    weight = dense.numpy()[row, column]
    sparse = SparseMatrix.from_entries(row, column, weight, (5, 7), torch.device("cpu"))
    x = torch.randn(7, 3, requires_grad=True)
    torch.testing.assert_close(sparse @ x, dense @ x, rtol=1e-4, atol=1e-5)

    direction = torch.randn(5, 3)
    actual = torch.autograd.grad(sparse @ x, x, direction)
    expected = torch.autograd.grad(dense @ x, x, direction)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
