"""Ranking losses. Each takes padded lists of configs and gives one loss per list."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import relu, smooth_l1_loss, softplus

from pipeline.training.options import Recipe

_ALL_PAIRS_UP_TO = 128
_SAMPLED_PARTNERS = 32
_OUTSIDE_TOP_WEIGHT = 0.1
_SIZE_WEIGHT = 0.5


@dataclass(frozen=True)
class Lists:
    """Each field is (lists, longest list)."""

    index: Tensor  # where each config is among a batch's scores
    rank: Tensor  # how many distinct runtimes of its list are faster; NaN for no label or padding
    teacher: Tensor  # a teacher's score, for distillation; NaN for none or padding
    log_runtime: Tensor  # over the list's fastest; NaN for no label or padding
    resolution: Tensor  # (lists, 1, 1) the gap in log runtime below which gaps count for little


Objective = Callable[[Tensor, Lists], Tensor]


def ranking_objective(recipe: Recipe) -> Objective:
    def objective(scores: Tensor, lists: Lists) -> Tensor:
        if recipe.loss == "listmle":
            return list_mle(scores, lists.rank, recipe.top)
        if recipe.loss == "gaps":
            return gaps(scores, lists, recipe.top)
        return pairwise(scores, lists.rank, recipe)

    return objective


def pairwise(scores: Tensor, rank: Tensor, recipe: Recipe) -> Tensor:
    """The mean over pairs of max(0, margin - d), or of log(1 + exp(-d)).

    d is the slower config's score less the faster one's. With `top`, pairs whose faster config is
    not among that many best count for little.
    """
    partner = partners(scores)
    gap, lead = differences(scores, partner), differences(rank, partner)
    weight = (lead.abs() > 0) * _near_the_top(rank, lead, recipe.top)  # 0 for ties and for NaN
    gap = gap * lead.nan_to_num().sign()
    return weighted_mean(
        relu(recipe.margin - gap) if recipe.loss == "hinge" else softplus(-gap), weight
    )


def gaps(scores: Tensor, lists: Lists, top: int) -> Tensor:
    """For scores that are log runtimes: each pair's gap should have the right sign and size.

    The sign's loss is log(1 + exp(-2 g)) and the size's is Huber's, both on `scaled_gaps` g.
    """
    partner = partners(scores, _SAMPLED_PARTNERS // 2)
    said = scaled_gaps(scores, partner, lists)
    true = scaled_gaps(lists.log_runtime, partner, lists)
    weight = ~true.isnan() * _near_the_top(lists.rank, differences(lists.rank, partner), top)
    true = true.nan_to_num()
    sign = softplus(-2 * said * true.sign()) * true.sign().abs()
    size = smooth_l1_loss(said, true, reduction="none")
    return weighted_mean(sign + _SIZE_WEIGHT * size, weight)


def scaled_gaps(values: Tensor, partner: Tensor, lists: Lists) -> Tensor:
    """asinh(gap / resolution): gaps run from 0.01 % to 400 %, and small ones decide the order."""
    return (differences(values, partner) / lists.resolution).float().asinh()


def _near_the_top(rank: Tensor, lead: Tensor, top: int) -> Tensor:
    if not top:
        return torch.ones_like(lead)
    return torch.where(rank[:, :, None] - lead.clamp(min=0) < top, 1.0, _OUTSIDE_TOP_WEIGHT)


def list_mle(scores: Tensor, rank: Tensor, top: int) -> Tensor:
    """ListMLE (Xia et al., 2008): the mean of -log P(the fastest of the rest is drawn next).

    With `top`, only the first that many draws count.
    """
    labelled = ~rank.isnan()
    order = rank.nan_to_num(torch.inf).argsort(dim=1, descending=True, stable=True)
    counted = (labelled & (rank < top) if top else labelled).gather(1, order)
    logits = torch.where(labelled, -scores, -1e4).gather(1, order)  # slowest first
    return weighted_mean(logits.logcumsumexp(dim=1) - logits, counted.to(scores.dtype))


def partners(scores: Tensor, sampled: int = _SAMPLED_PARTNERS) -> Tensor:
    """(longest list, k) whom each config is compared with: everyone, or a random few."""
    length = scores.shape[1]
    if length <= _ALL_PAIRS_UP_TO:
        return torch.arange(length, device=scores.device).expand(length, length)
    return torch.randint(length, (length, sampled)).to(scores.device)


def differences(values: Tensor, partner: Tensor) -> Tensor:
    """(lists, longest list, k) each value less each of its partners'."""
    others = values.index_select(1, partner.flatten()).view(len(values), *partner.shape)
    return values[:, :, None] - others


def weighted_mean(losses: Tensor, weight: Tensor) -> Tensor:
    return (losses * weight).flatten(1).sum(dim=1) / weight.flatten(1).sum(dim=1).clamp(min=1e-9)
