import numpy as np
import pytest
import torch
from torch.nn.functional import gelu

from pipeline.models.published import row_blocks, tgraph
from tests.models.published.builders import REPEATING, build_network


@pytest.mark.parametrize("attention", ["true", "false"])
def test_tgraph_in_row_blocks_has_the_plain_forms_scores_and_gradients(attention, monkeypatch):
    network, example, _ = build_network(
        *("model=tgraph", "model.width=16", "model.dropout=0", f"model.attention={attention}"),
        graph=REPEATING,
    )
    batch = network.collator().collate([example], np.inf)

    def compute(*, bfloat16=False):
        with torch.autocast("cpu", enabled=bfloat16):
            scores = network(batch)
        loss = scores @ torch.linspace(-1, 2, len(scores))
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, network.parameters())])
        return scores, gradient / gradient.abs().max()

    monkeypatch.setattr(tgraph, "_FITS_IN_CACHE", 0)
    monkeypatch.setattr(row_blocks, "_BLOCK_BYTES", 3000)
    in_blocks, rounded = compute(), compute(bfloat16=True)
    monkeypatch.setattr(tgraph, "_FITS_IN_CACHE", np.inf)
    monkeypatch.setattr(tgraph, "_can_norm_in_row_blocks", lambda *_: False)
    torch.testing.assert_close(in_blocks, compute(), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(rounded, compute(), rtol=0.02, atol=0.02)


def test_dropout_in_row_blocks_drops_its_share_and_the_same_values_in_both_passes():
    attention = tgraph.Attention(16, across=True)
    message, residual = (torch.randn(50, 40, width, requires_grad=True) for width in (16, 32))
    dropped = row_blocks.activate(attention, message, residual, 0.2)
    plain = gelu(attention(message) + residual) * (dropped != 0) / 0.8
    assert (dropped == 0).float().mean().item() == pytest.approx(0.2, abs=0.01)
    torch.testing.assert_close(dropped, plain)
    inputs, passed = [message, residual, *attention.parameters()], torch.randn_like(plain)
    actual, expected = (torch.autograd.grad(y, inputs, passed) for y in (dropped, plain))
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
