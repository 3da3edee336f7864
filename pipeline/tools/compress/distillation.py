"""A small student, and the loss by which it learns from a teacher's ranking."""

from dataclasses import replace

import numpy as np
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pipeline.features.example import Example
from pipeline.features.settings import FeatureSettings
from pipeline.support.arrays import Floats, weighted_rank
from pipeline.tools.compress.settings import StudentSettings, TeachingSettings
from pipeline.training import losses
from pipeline.training.batches import Lists
from pipeline.training.settings import Recipe

_LOGIT_RANGE = 12  # between a layout graph's fastest and slowest config


def student_features(teacher: FeatureSettings, options: StudentSettings) -> FeatureSettings:
    """Option frequency depends on the other candidates, as attention does."""
    without = replace(teacher, groups=teacher.groups | {"frequency": False})
    return without if options.independent else teacher


def teacher_logits(example: Example, scores: Floats) -> Floats:
    """Only the teacher's order is kept: its raw scores lie too close where tau is decided.

    For tile the log spreads out the top of the list, which is all that counts there.
    """
    rank = weighted_rank(scores, example.configs.counts)
    return _LOGIT_RANGE * rank if example.kind == "layout" else 2 * np.log(rank)


def distillation_objective(recipe: Recipe, options: TeachingSettings) -> losses.Objective:
    """w T^2 BCE(d_student / T, sigmoid(d_teacher / T)) + (1 - w) (the loss on the labels).

    d is a pair's difference in score (Hinton et al., arXiv 1503.02531, applied to pairs).
    """
    on_labels = losses.ranking_objective(recipe)
    weight, temperature = options.teacher_weight, options.temperature

    def objective(scores: Tensor, lists: Lists) -> Tensor:
        partner = losses.partners(lists)
        taught = losses.differences(lists.teacher, partner).double() / temperature
        # Where scores are log runtimes, the teacher is to give their order and not their scale.
        if recipe.loss == "gaps":
            predicted = losses.scaled_gaps(scores, partner, lists).double() / temperature
        else:
            predicted = losses.differences(scores, partner).double() / temperature
        target = taught.nan_to_num().sigmoid()
        soft = binary_cross_entropy_with_logits(predicted, target, reduction="none")
        on_teacher = temperature**2 * losses.weighted_mean(soft, (~taught.isnan()).double())
        return weight * on_teacher + (1 - weight) * on_labels(scores, lists)

    return objective
