import math
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import pytest
import torch

from pipeline.support.errors import InputError
from pipeline.training.losses import ranking_objective
from tests.networks import configured

RECIPE = configured().train.layout


SCORES, RANK = torch.tensor([[0.0, 2.0, 1.5, 99.0]]), torch.tensor([[0, 1, 2, math.nan]])


LISTS = SimpleNamespace(index=torch.arange(4)[None], rank=RANK)


GAPS = (2, 1.5, -0.5)  # the slower config's score less the faster one's


def compute_loss(name, top=0):
    return ranking_objective(replace(RECIPE, loss=name, top=top))(SCORES, LISTS).item()


def test_a_loss_that_the_dispatch_lacks_is_refused():
    with pytest.raises(InputError, match="there is no loss 'margin'"):
        compute_loss("margin")


def test_hinge():
    expected = sum(max(0, 1 - gap) for gap in GAPS) / 3
    assert compute_loss("hinge") == pytest.approx(expected)


def test_logistic():
    expected = sum(math.log1p(math.exp(-gap)) for gap in GAPS) / 3
    assert compute_loss("logistic") == pytest.approx(expected)


def test_mistakes_below_the_top_count_for_little():
    assert compute_loss("hinge", top=1) == pytest.approx(0.1 * 1.5 / 2.1)


def test_list_mle():
    first, second = math.log(1 + math.exp(-2) + math.exp(-1.5)), math.log(1 + math.exp(0.5))
    assert compute_loss("listmle") == pytest.approx((first + second) / 3)
    assert compute_loss("listmle", top=1) == pytest.approx(first)


def gaps_by_formula(scores, log_runtimes, resolution, top, pairs):
    """One list's loss, pair by pair, with none of the helpers of losses.py."""
    distinct = sorted({value for value in log_runtimes if not math.isnan(value)})
    total = weights = 0
    for i, j in pairs:
        true = math.asinh((log_runtimes[i] - log_runtimes[j]) / resolution)
        if math.isnan(true):
            continue
        predicted = torch.asinh((scores[i] - scores[j]) / resolution)
        sign = torch.log1p(torch.exp(-2 * math.copysign(1, true) * predicted)) if true else 0
        error = (predicted - true).abs()
        huber = error**2 / 2 if error < 1 else error - 0.5
        place_of_faster = distinct.index(min(log_runtimes[i], log_runtimes[j]))
        weight = 0.1 if top and place_of_faster >= top else 1
        total, weights = total + weight * (sign + huber / 2), weights + weight
    return total / weights


def assert_gaps_match_the_formula(recipe, log_runtimes, resolutions, pairs):
    true = torch.tensor(log_runtimes)
    lists = SimpleNamespace(
        index=torch.zeros_like(true),
        rank=torch.stack(
            [row.nan_to_num(9).unique(return_inverse=True)[1] + 0 * row for row in true]
        ),
        log_runtime=true,
        resolution=torch.tensor(resolutions)[:, None, None],
    )
    noise = torch.randn(true.shape, generator=torch.Generator().manual_seed(0))
    scores = (true.nan_to_num() + 0.1 * noise).requires_grad_()
    actual = ranking_objective(recipe)(scores, lists)
    expected = torch.stack(
        [
            gaps_by_formula(*of_one_list, recipe.top, pairs)
            for of_one_list in zip(scores.double(), log_runtimes, resolutions, strict=True)
        ]
    ).float()
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    gradients = (torch.autograd.grad(loss.sum(), scores) for loss in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["layout", "tile"])
def test_the_default_loss_and_its_gradient_match_the_formula(kind):
    """The lists hold ties, a missing runtime, unused places, and configs below tile's top."""
    log_runtimes = [
        [0.3, 0.0, 0.002, 0.3, 1.4, math.nan, 0.05, 0.7, 0.9],
        [0.0, 0.0, 0.25, 0.01, *[math.nan] * 5],
    ]
    recipe = getattr(configured().train, kind)
    all_pairs = list(product(range(9), repeat=2))
    assert_gaps_match_the_formula(recipe, log_runtimes, [0.01, 0.2], all_pairs)


def test_a_long_list_gets_the_same_formula_on_its_drawn_pairs(monkeypatch):
    drawn = torch.randint(130, (1, 130, 2), generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr("pipeline.training.losses.draw_partners", lambda *_: drawn)
    pairs = [(i, j) for i, partners in enumerate(drawn[0].tolist()) for j in partners]
    log_runtimes = [[(i * 37 % 101) / 128 for i in range(130)]]
    assert_gaps_match_the_formula(RECIPE, log_runtimes, [0.02], pairs)
