import torch

from pipeline.models.layers import LayoutEmbedding


def test_embedding_by_a_product_gives_the_lookups_values_and_gradient():
    layer = LayoutEmbedding(4)
    slots = torch.randint(-2, 6, (5, 18))
    by_product = layer.embed_by_product(slots)
    by_lookup = layer(slots)
    torch.testing.assert_close(by_product, by_lookup, rtol=1e-4, atol=1e-5)

    direction = torch.randn_like(by_lookup)
    actual = torch.autograd.grad(by_product, layer.weight, direction)
    expected = torch.autograd.grad(by_lookup, layer.weight, direction)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
