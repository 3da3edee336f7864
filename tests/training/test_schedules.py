"""The learning rate and the length of training."""

from dataclasses import replace

import pytest
import torch

from pipeline.graph.collections import COLLECTIONS
from pipeline.training.fitting import rate_scheduler
from tests.networks import configured

RECIPE = configured().train.layout


def test_the_rate_warms_up_and_then_follows_a_cosine():
    optimizer, rates = torch.optim.SGD([torch.zeros(1)], 1.0), []
    scheduler = rate_scheduler(optimizer, replace(RECIPE, warmup=0.1), 100)
    for _ in range(100):
        rates += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert [rates[step] for step in (0, 9, 55, 99)] == pytest.approx([0.1, 1, 0.5, 0], abs=1e-3)


def test_the_winners_schedule_depends_on_the_collection():
    train = configured("experiment=winner").train
    recipes = [
        train.for_collection(COLLECTIONS[f"layout:{c}"]).layout
        for c in ("xla:default", "nlp:random")
    ]
    assert [(recipe.epochs, recipe.configs) for recipe in recipes] == [(750, 64), (1000, 128)]


def test_the_default_length_grows_with_the_data():
    train = configured().train
    assert train.steps_for("layout", 2) == train.layout.min_steps
    assert train.steps_for("layout", 500) == 500 * train.layout.epochs / train.layout.graphs
