import numpy as np
import pytest
import torch

from pipeline.models.inference import score_examples
from tests.models.published.builders import build_gst
from tests.networks import train


def test_gst_without_gradients_for_the_others_gives_the_full_score():
    network, batch, _ = build_gst("model.others=forward")
    assert len(batch.segments) > 2
    partial = network(batch)
    full = network.eval()(batch)
    torch.testing.assert_close(partial, full)
    np.testing.assert_allclose(
        score_examples([network], [batch.example], 1)[0][0], full.detach(), atol=1e-5
    )
    bias = network.head[-1].bias  # each segment with a gradient adds 1 to it per config
    gradients = [torch.autograd.grad(s.mean(), bias)[0].item() for s in (partial, full)]
    assert gradients == pytest.approx([1, len(batch.segments)])


def test_the_gst_table_fills_up_to_the_full_score():
    network, batch, _ = build_gst("model.keep_stale=1")
    torch.manual_seed(0)
    first, *_, last = (network(batch) for _ in range(40))
    assert network.table.nbytes == len(batch.example.configs) * (8 + 4 * len(batch.segments))
    full = network.eval()(batch)
    torch.testing.assert_close(last, full)
    assert not torch.allclose(first, full)


def test_stale_embedding_dropout_reweights_the_fresh_segment():
    network, batch, _ = build_gst("model.keep_stale=0.5")
    (gradient,) = torch.autograd.grad(network(batch).mean(), network.head[-1].bias)
    assert gradient.item() == pytest.approx(0.5 + 0.5 * len(batch.segments))


def test_head_fine_tuning_leaves_the_trunk_alone():
    network, batch, config = build_gst()
    network.begin_step(0.95)
    before = {name: value.clone() for name, value in network.state_dict().items()}
    train(network, [batch.example], config, 2)
    changed = {
        name for name, value in network.state_dict().items() if not value.equal(before[name])
    }
    assert changed and all(name.startswith("head.") for name in changed)
