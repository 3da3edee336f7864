import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from pipeline.graph.collections import COLLECTIONS
from pipeline.models.registry import grown
from pipeline.training.fitting import learning_rate
from pipeline.training.losses import list_mle, pairwise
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
    recipe = replace(RECIPE, learning_rate=1.0, warmup=0.1)
    rates = [learning_rate(recipe, step, 100) for step in (0, 9, 55, 99)]
    assert rates == pytest.approx([0.1, 1, 0.5, 0], abs=1e-3)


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
        found = [grown(configured(*overrides).model, "layout", graphs) for graphs in (4, 48, 535)]
        return [model["width"] for model in found]

    assert sizes() == [48, 64, 96] and sizes("model.width=8") == [8] * 3
