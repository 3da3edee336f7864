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


def student_features(teacher: FeatureSettings, student: StudentSettings) -> FeatureSettings:
    """An independent student reads no frequencies or repeats, which depend on other candidates."""
    if student.independent:
        return replace(teacher, groups=teacher.groups | {"frequency": False, "repeats": False})
    return teacher


def teacher_logits(example: Example, scores: Floats) -> Floats:
    """Only the teacher's order is kept: its raw scores lie too close where tau is decided.

    For tile the log spreads out the top of the list, which is all that counts there.
    """
    rank = weighted_rank(scores, example.configs.counts)
    return _LOGIT_RANGE * rank if example.kind == "layout" else 2 * np.log(rank)


def distillation_objective(recipe: Recipe, teaching: TeachingSettings) -> losses.Objective:
    """Return the loss w T^2 BCE(d_student / T, sigmoid(d_teacher / T)) + (1 - w) (label loss).

    d is a pair's difference in score (Hinton et al., arXiv 1503.02531, applied to pairs).
    """
    label_objective = losses.ranking_objective(recipe)
    weight = teaching.teacher_weight
    temperature = teaching.temperature

    def objective(scores: Tensor, lists: Lists) -> Tensor:
        partner = losses.draw_partners(lists)
        teacher_gaps = losses.differences(lists.teacher, partner).double() / temperature
        # Where scores are log runtimes, the teacher is to give their order and not their scale.
        if recipe.loss == "gaps":
            student_gaps = losses.scaled_gaps(scores, partner, lists).double() / temperature
        else:
            student_gaps = losses.differences(scores, partner).double() / temperature
        target = teacher_gaps.nan_to_num().sigmoid()
        pair_losses = binary_cross_entropy_with_logits(student_gaps, target, reduction="none")
        mask = ~teacher_gaps.isnan()
        teacher_loss = temperature**2 * losses.weighted_mean(pair_losses, mask.double())
        return weight * teacher_loss + (1 - weight) * label_objective(scores, lists)

    return objective
