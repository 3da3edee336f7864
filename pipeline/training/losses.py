"""Ranking losses. Each takes padded lists of configs and gives one loss per list."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import relu, smooth_l1_loss, softplus

from pipeline.training.batches import Lists
from pipeline.training.settings import Recipe

_ALL_PAIRS_UP_TO = 128
_SAMPLED_PARTNERS, _GAP_PARTNERS = 32, 16
_OUTSIDE_TOP_WEIGHT = 0.1
_SIZE_WEIGHT = 0.5


Objective = Callable[[Tensor, Lists], Tensor]


def ranking_objective(recipe: Recipe) -> Objective:
    def objective(scores: Tensor, lists: Lists) -> Tensor:
        if recipe.loss == "listmle":
            return list_mle(scores, lists.rank, recipe.top)
        if recipe.loss == "gaps":
            return gaps(scores, lists, recipe.top)
        return pairwise(scores, lists, recipe)

    return objective


def pairwise(scores: Tensor, lists: Lists, recipe: Recipe) -> Tensor:
    """The mean over pairs of max(0, margin - d), or of log(1 + exp(-d)).

    d is the slower config's score less the faster one's. With `top`, pairs whose faster config is
    not among that many best count for little.
    """
    partner, rank = partners(lists), lists.rank
    gap, lead = differences(scores, partner), differences(rank, partner)
    weight = (lead.abs() > 0) * _near_the_top(rank, lead, recipe.top)  # 0 for ties and for NaN
    gap = gap * lead.nan_to_num().sign()
    losses = relu(recipe.margin - gap) if recipe.loss == "hinge" else softplus(-gap)
    return weighted_mean(losses, weight)


def gaps(scores: Tensor, lists: Lists, top: int) -> Tensor:
    """For scores that are log runtimes: each pair's gap should have the right sign and size.

    The sign's loss is log(1 + exp(-2 g)) and the size's is Huber's, both on `scaled_gaps` g.
    """
    partner = partners(lists, _GAP_PARTNERS)
    predicted = scaled_gaps(scores, partner, lists)
    true = scaled_gaps(lists.log_runtime, partner, lists)
    weight = (~true.isnan()).float()
    if top:
        weight *= _near_the_top(lists.rank, differences(lists.rank, partner), top)
    direction = true.nan_to_num_().sign()
    sign = softplus(predicted * (-2 * direction)) * direction.abs()
    size = smooth_l1_loss(predicted, true, reduction="none")
    return weighted_mean(sign.add(size, alpha=_SIZE_WEIGHT), weight)


def scaled_gaps(values: Tensor, partner: Tensor | None, lists: Lists) -> Tensor:
    """asinh(gap / resolution): gaps run from 0.01 % to 400 %, and small ones decide the order."""
    return differences(values / lists.resolution[..., 0], partner).float().asinh()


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


def partners(lists: Lists, sampled: int = _SAMPLED_PARTNERS) -> Tensor | None:
    """(lists, longest list, k) the few of its own list that each config is compared with.

    None if it is compared with all.
    """
    if lists.index.shape[1] <= _ALL_PAIRS_UP_TO:
        return None
    drawn = torch.rand(lists.index.shape[1], sampled).to(lists.sizes.device)
    return (drawn * lists.sizes).long().minimum(lists.sizes - 1)


def differences(values: Tensor, partner: Tensor | None) -> Tensor:
    """(lists, longest list, k) each value less each of its partners'."""
    if partner is None:
        return values[:, :, None] - values[:, None, :]
    return values[:, :, None] - values.gather(1, partner.flatten(1)).view_as(partner)


def weighted_mean(losses: Tensor, weight: Tensor) -> Tensor:
    return (losses * weight).flatten(1).sum(dim=1) / weight.flatten(1).sum(dim=1).clamp(min=1e-9)
