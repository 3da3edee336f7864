import math
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import pytest
import torch

from pipeline.graph.collections import COLLECTIONS
from pipeline.models.registry import resolved
from pipeline.training.fitting import rate_scheduler
from pipeline.training.losses import list_mle, pairwise, ranking_objective
from tests.networks import configured

RECIPE = configured().train.layout
SCORES, RANK = torch.tensor([[0.0, 2.0, 1.5, 99.0]]), torch.tensor([[0, 1, 2, math.nan]])
LISTS = SimpleNamespace(index=torch.arange(4)[None], rank=RANK)
GAPS = (2, 1.5, -0.5)  # the slower config's score less the faster one's


def test_hinge():
    expected = sum(max(0, 1 - gap) for gap in GAPS) / 3
    assert pairwise(SCORES, LISTS, replace(RECIPE, loss="hinge")).item() == pytest.approx(expected)


def test_logistic():
    expected = sum(math.log1p(math.exp(-gap)) for gap in GAPS) / 3
    assert pairwise(SCORES, LISTS, RECIPE).item() == pytest.approx(expected)


def test_mistakes_below_the_top_count_for_little():
    top = replace(RECIPE, loss="hinge", top=1)
    assert pairwise(SCORES, LISTS, top).item() == pytest.approx(0.1 * 1.5 / 2.1)


def test_list_mle():
    first, second = math.log(1 + math.exp(-2) + math.exp(-1.5)), math.log(1 + math.exp(0.5))
    assert list_mle(SCORES, RANK, 0).item() == pytest.approx((first + second) / 3)
    assert list_mle(SCORES, RANK, 1).item() == pytest.approx(first)


def test_the_rate_warms_up_and_then_follows_a_cosine():
    optimizer, rates = torch.optim.SGD([torch.zeros(1)], 1.0), []
    scheduler = rate_scheduler(optimizer, replace(RECIPE, warmup=0.1), 100)
    for _ in range(100):
        rates += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert [rates[step] for step in (0, 9, 55, 99)] == pytest.approx([0.1, 1, 0.5, 0], abs=1e-3)


def gaps_by_formula(scores, log_runtimes, resolution, top, pairs):
    """One list's loss, pair by pair, with none of the helpers of losses.py."""
    distinct = sorted({each for each in log_runtimes if not math.isnan(each)})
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
    found = ranking_objective(recipe)(scores, lists)
    expected = torch.stack(
        [
            gaps_by_formula(*of_one_list, recipe.top, pairs)
            for of_one_list in zip(scores.double(), log_runtimes, resolutions, strict=True)
        ]
    ).float()
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    gradients = (torch.autograd.grad(loss.sum(), scores) for loss in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["layout", "tile"])
def test_the_default_loss_and_its_gradient_match_the_formula(kind):
    """The lists hold ties, a config without a runtime, padding, and configs below tile's top."""
    log_runtimes = [
        [0.3, 0.0, 0.002, 0.3, 1.4, math.nan, 0.05, 0.7, 0.9],
        [0.0, 0.0, 0.25, 0.01, *[math.nan] * 5],
    ]
    recipe = getattr(configured().train, kind)
    all_pairs = list(product(range(9), repeat=2))
    assert_gaps_match_the_formula(recipe, log_runtimes, [0.01, 0.2], all_pairs)


def test_a_long_list_gets_the_same_formula_on_its_drawn_pairs(monkeypatch):
    drawn = torch.randint(130, (1, 130, 2), generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr("pipeline.training.losses.partners", lambda *_: drawn)
    pairs = [(i, j) for i, partners in enumerate(drawn[0].tolist()) for j in partners]
    log_runtimes = [[(i * 37 % 101) / 128 for i in range(130)]]
    assert_gaps_match_the_formula(RECIPE, log_runtimes, [0.02], pairs)


def test_the_winners_schedule_depends_on_the_collection():
    train = configured("experiment=winner").train
    recipes = [
        train.for_collection(COLLECTIONS[f"layout:{c}"]).layout
        for c in ("xla:default", "nlp:random")
    ]
    assert [(each.epochs, each.configs) for each in recipes] == [(750, 64), (1000, 128)]


def test_the_default_length_grows_with_the_data():
    train = configured().train
    assert train.steps_for("layout", 2) == train.layout.min_steps
    assert train.steps_for("layout", 500) == 500 * train.layout.epochs / train.layout.graphs


def test_the_network_grows_with_the_data_unless_it_is_given_a_size():
    def sizes(*overrides):
        found = [
            resolved(configured(*overrides).model, "layout", graphs) for graphs in (4, 30, 535)
        ]
        return [model["width"] for model in found]

    assert sizes() == [48, 64, 96] and sizes("model.width=8") == [8] * 3
