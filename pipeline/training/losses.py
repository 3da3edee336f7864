"""Ranking losses. Each gives one loss per list of configs.

Scores are (lists, longest list). The places after a list's end have no label, and so do not count.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import relu, smooth_l1_loss, softplus

from pipeline.support.errors import InputError
from pipeline.support.plugins import Plugin, allowed_plugins
from pipeline.training.batches import Lists
from pipeline.training.settings import Recipe

_ALL_PAIRS_UP_TO = 128
_SAMPLED_PARTNERS = 32
_SAMPLED_PARTNERS_FOR_GAPS = 16
_OUTSIDE_TOP_WEIGHT = 0.1
_SIZE_WEIGHT = 0.5


Objective = Callable[[Tensor, Lists], Tensor]


def ranking_objective(recipe: Recipe) -> Objective:
    return partial(find_loss(recipe.loss), recipe=recipe)


def find_loss(name: str) -> Callable[..., Tensor]:
    """Return the function of `scores`, `lists` and `recipe` that has this name."""
    if name in BUILT_IN_LOSSES:
        return BUILT_IN_LOSSES[name]
    plugin = allowed_plugins().get(name)
    if plugin and plugin.is_loss:
        return partial(_plugin_loss, plugin)
    raise InputError(
        f"there is no loss {name!r}; choose one of {', '.join(BUILT_IN_LOSSES)}, or add your own "
        "with plugins=[MODULE]"
    )


def loss_modules(recipe: Recipe) -> list[str]:
    """Return a plug-in loss's module. A cache key cannot find it by following imports."""
    return [] if recipe.loss in BUILT_IN_LOSSES else [allowed_plugins()[recipe.loss].module]


def _plugin_loss(plugin: Plugin, scores: Tensor, lists: Lists, recipe: Recipe) -> Tensor:
    """A plug-in gets one list at a time, and only its configs that have a label."""
    losses = []
    for list_scores, log_runtime in zip(scores, lists.log_runtime, strict=True):
        labelled = ~log_runtime.isnan()
        if labelled.sum() < 2:  # there is nothing to rank
            losses.append(0 * list_scores.sum())
            continue
        loss = plugin.load().loss(list_scores[labelled], log_runtime[labelled].to(scores.dtype))
        if not (isinstance(loss, Tensor) and loss.ndim == 0 and loss.requires_grad):
            raise InputError(
                f"the loss {plugin.name} must return one number, as a tensor that torch has "
                "computed from the scores"
            )
        losses.append(loss)
    return torch.stack(losses)


def hinge_loss(scores: Tensor, lists: Lists, recipe: Recipe) -> Tensor:
    """Return the mean over pairs of max(0, margin - d); see `_order_pairs`."""
    d, weight = _order_pairs(scores, lists, recipe.top)
    return weighted_mean(relu(recipe.margin - d), weight)


def logistic_loss(scores: Tensor, lists: Lists, recipe: Recipe) -> Tensor:
    """Return the mean over pairs of log(1 + exp(-d)); see `_order_pairs`."""
    d, weight = _order_pairs(scores, lists, recipe.top)
    return weighted_mean(softplus(-d), weight)


def _order_pairs(scores: Tensor, lists: Lists, top: int) -> tuple[Tensor, Tensor]:
    """Return for each pair d, the slower config's score less the faster one's, and its weight.

    With `top`, pairs whose faster config is not among that many best count for little.
    """
    partner = draw_partners(lists)
    rank_gap = differences(lists.rank, partner)
    is_ordered = rank_gap.abs() > 0  # not for a tie, nor for NaN
    weight = is_ordered * _top_weights(lists.rank, rank_gap, top)
    return differences(scores, partner) * rank_gap.nan_to_num().sign(), weight


def gap_loss(scores: Tensor, lists: Lists, recipe: Recipe) -> Tensor:
    """For scores that are log runtimes: each pair's gap should have the right sign and size.

    The sign's loss is log(1 + exp(-2 g)) and the size's is Huber's, both on `scaled_gaps` g.
    """
    partner = draw_partners(lists, _SAMPLED_PARTNERS_FOR_GAPS)
    predicted = scaled_gaps(scores, partner, lists)
    measured = scaled_gaps(lists.log_runtime, partner, lists)
    weight = (~measured.isnan()).float()
    if recipe.top:
        weight *= _top_weights(lists.rank, differences(lists.rank, partner), recipe.top)
    measured.nan_to_num_()
    direction = measured.sign()
    sign_loss = softplus(predicted * (-2 * direction)) * direction.abs()
    size_loss = smooth_l1_loss(predicted, measured, reduction="none")
    return weighted_mean(sign_loss.add(size_loss, alpha=_SIZE_WEIGHT), weight)


def scaled_gaps(values: Tensor, partner: Tensor | None, lists: Lists) -> Tensor:
    """Return asinh(gap / resolution): gaps run from 0.01 % to 400 %, and small ones matter most."""
    return differences(values / lists.resolution[..., 0], partner).float().asinh()


def _top_weights(rank: Tensor, rank_gap: Tensor, top: int) -> Tensor:
    """Return each pair's weight, which is small unless its faster config is among the `top`."""
    if not top:
        return torch.ones_like(rank_gap)
    faster_rank = rank[:, :, None] - rank_gap.clamp(min=0)
    return torch.where(faster_rank < top, 1.0, _OUTSIDE_TOP_WEIGHT)


def list_mle_loss(scores: Tensor, lists: Lists, recipe: Recipe) -> Tensor:
    """ListMLE (Xia et al., 2008) is the mean of -log P(the fastest of the rest is drawn next).

    With `top`, only the first that many draws count.
    """
    rank = lists.rank
    labelled = ~rank.isnan()
    counted = labelled & (rank < recipe.top) if recipe.top else labelled
    slowest_first = rank.nan_to_num(torch.inf).argsort(dim=1, descending=True, stable=True)
    logits = torch.where(labelled, -scores, -1e4).gather(1, slowest_first)
    weight = counted.gather(1, slowest_first).to(scores.dtype)
    return weighted_mean(logits.logcumsumexp(dim=1) - logits, weight)


BUILT_IN_LOSSES = {
    "gaps": gap_loss,
    "hinge": hinge_loss,
    "logistic": logistic_loss,
    "listmle": list_mle_loss,
}


def draw_partners(lists: Lists, count: int = _SAMPLED_PARTNERS) -> Tensor | None:
    """Draw (lists, longest list, count) the configs of its list that each one is compared with.

    Return None for lists so short that all pairs are compared.
    """
    longest = lists.index.shape[1]
    if longest <= _ALL_PAIRS_UP_TO:
        return None
    uniform = torch.rand(longest, count).to(lists.sizes.device)
    return (uniform * lists.sizes).long().minimum(lists.sizes - 1)


def differences(values: Tensor, partner: Tensor | None) -> Tensor:
    """Return (lists, longest list, partners) each value less each of its partners'."""
    if partner is None:
        return values[:, :, None] - values[:, None, :]
    return values[:, :, None] - values.gather(1, partner.flatten(1)).view_as(partner)


def weighted_mean(losses: Tensor, weight: Tensor) -> Tensor:
    """Return (lists,) the mean over each list, or 0 if none of it has any weight."""
    return (losses * weight).flatten(1).sum(dim=1) / weight.flatten(1).sum(dim=1).clamp(min=1e-9)
